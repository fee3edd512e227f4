#include "ops/operator.hpp"

namespace overspill::ops {

// Each is defined in the file of its name.
using OperatorFile = Operators();
OperatorFile activation_ops, add_ops, assign_ops, attention_ops, batch_norm_ops, chain_ops,
    combine_ops, concat_ops, conv2d_ops, convert_ops, convolution_ops, copy_ops, ctc_ops,
    depthwise_ops, dropout_ops, edge_conv_ops, edge_features_ops, exchange_ops, function_ops,
    halo_ops, host_ops, instance_norm_ops, linear_ops, lookup_ops, loss_ops, matmul_ops, max_ops,
    max_pool_ops, mean_pool_ops, neighbours_ops, normalize_rows_ops, recurrent_ops, resample_ops,
    reshape_ops, sampling_ops, sort_ops, strided_ops, sum_ops, update_ops, yield_ops;

const Operator* find_operator(std::string_view name) {
  static const auto all = [] {
    std::map<std::string_view, Operator> table;
    const auto add = [&](const Operators& some) {
      for (const Operator& op : some) table.emplace(op.name, op);
    };
    const auto add_files = [&](auto*... files) { (add(files()), ...); };
    add_files(activation_ops, add_ops, assign_ops, attention_ops, batch_norm_ops, chain_ops,
              combine_ops, concat_ops, conv2d_ops, convert_ops, convolution_ops, copy_ops, ctc_ops,
              depthwise_ops, dropout_ops, edge_conv_ops, edge_features_ops, exchange_ops,
              function_ops, halo_ops, host_ops, instance_norm_ops, linear_ops, lookup_ops, loss_ops,
              matmul_ops, max_ops, max_pool_ops, mean_pool_ops, neighbours_ops, normalize_rows_ops,
              recurrent_ops, resample_ops, reshape_ops, sampling_ops, sort_ops, strided_ops,
              sum_ops, update_ops, yield_ops);
    return table;
  }();
  const auto found = all.find(name);
  return found != all.end() ? &found->second : nullptr;
}

}  // namespace overspill::ops
