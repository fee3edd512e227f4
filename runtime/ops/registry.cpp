#include <stdexcept>

#include "ops/operator.hpp"

namespace overspill::ops {

// Each is defined in the file of its name.
using OperatorFile = Operators();
OperatorFile activation_operators, add_operators, batch_norm_operators, combine_operators,
    concat_operators, conv2d_operators, convert_operators, convolution_operators, ctc_operators,
    depthwise_operators, dropout_operators, edge_conv_operators, edge_features_operators,
    function_operators, linear_operators, lookup_operators, loss_operators, matmul_operators,
    max_operators, max_pool_operators, mean_pool_operators, neighbours_operators,
    normalize_rows_operators, recurrent_operators, resample_operators, reshape_operators,
    strided_operators, sum_operators, update_operators;

const Operator* find_operator(std::string_view name) {
  static const auto all = [] {
    std::map<std::string_view, Operator> table;
    for (OperatorFile* file : {activation_operators,
                               add_operators,
                               batch_norm_operators,
                               combine_operators,
                               concat_operators,
                               conv2d_operators,
                               convert_operators,
                               convolution_operators,
                               ctc_operators,
                               depthwise_operators,
                               dropout_operators,
                               edge_conv_operators,
                               edge_features_operators,
                               function_operators,
                               linear_operators,
                               lookup_operators,
                               loss_operators,
                               matmul_operators,
                               max_operators,
                               max_pool_operators,
                               mean_pool_operators,
                               neighbours_operators,
                               normalize_rows_operators,
                               recurrent_operators,
                               resample_operators,
                               reshape_operators,
                               strided_operators,
                               sum_operators,
                               update_operators}) {
      for (const Operator& op : file()) {
        if (!table.emplace(op.name, op).second)
          throw std::logic_error("two operators are named " + std::string(op.name));
      }
    }
    return table;
  }();
  const auto found = all.find(name);
  return found != all.end() ? &found->second : nullptr;
}

}  // namespace overspill::ops
