#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace overspill {

namespace ir {
struct Graph;
struct Access;
}  // namespace ir

using Shape = std::vector<std::int64_t>;

enum class DataType : std::uint8_t { float32, int32 };

/// A value in a model. It holds no data, and its shape is in PyTorch's order of axes.
class Tensor {
 public:
  /// The shape at a batch of one. Axis 0 grows with the batch, and is 1 unless frames are folded
  /// in.
  [[nodiscard]] Shape shape() const;

 private:
  friend ir::Access;
  Tensor(std::shared_ptr<ir::Graph> graph, std::size_t id) : graph_(std::move(graph)), id_(id) {}

  std::shared_ptr<ir::Graph> graph_;
  std::size_t id_;
};

/// A network, for any batch size. Declare its inputs, apply layers.hpp to them, and set the output.
/// Copies refer to the same network; a Trainer takes a snapshot.
class Model {
 public:
  Model();

  /// A dense row-major input of shape [batch, sample_shape...].
  Tensor input(const std::string& name, const Shape& sample_shape,
               DataType type = DataType::float32);

  /// `logits` has the classes on axis 1. Each position on its other axes takes a label.
  void set_output(const Tensor& logits);

  /// Lets a weights file call `layer` by the name `alias`, instead or as well.
  void add_alias(const std::string& alias, const std::string& layer);

 private:
  friend ir::Access;
  std::shared_ptr<ir::Graph> graph_;
};

}  // namespace overspill
