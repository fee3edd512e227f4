// The least device budgets of a step, by its tile and its slabs.
#pragma once

#include <optional>
#include <string>

#include "passes/tiling.hpp"

namespace overspill::execution {

using ir::Index;

/// Keeps planning within seconds and its memory within bounds.
inline constexpr Index kMostTasks = 500'000;
inline constexpr Index kMostSlabs = 4096;

/// The largest task.
struct Floor {
  std::size_t bytes = 0;
  std::string op;
  std::string layer;
  bool reads_samples = false;
  bool is_left_whole = false;  ///< More slabs would not help.
  bool is_addressable = true;  ///< Otherwise it has a tensor past kMostElements, and cannot run.

  [[nodiscard]] bool fits(std::size_t budget) const { return is_addressable && bytes <= budget; }
  /// Such as "'sort' at head, which sees the whole sample".
  [[nodiscard]] std::string cause() const;
};

Floor floor_at(const passes::Program& program, Index tile);

/// Doubles the slabs of a step, for as long as that lowers its floor and its tasks stay few enough.
class Refinement {
 public:
  /// `program` is not cut yet.
  explicit Refinement(passes::Program program);

  [[nodiscard]] const passes::Program& program() const { return program_; }
  [[nodiscard]] const Floor& floor() const { return floor_; }
  /// False if it stays as it is.
  bool refine();

 private:
  passes::Program program_;
  Floor floor_;
};

}  // namespace overspill::execution
