// A scan cut into square columns, by PointNet's recipe for S3DIS.
#pragma once

#include "prepare/point_sampling.hpp"

namespace overspill::io {

inline constexpr std::int64_t kBlockChannels = 9;
inline constexpr std::size_t kLeastBlockPoints = 100;

class Blocks {
 public:
  /// Without a `stride`, each point lies in one block. With one, bounds are inclusive. Failures
  /// throw std::invalid_argument, with the cause alone.
  Blocks(Geometry scan, double size, std::optional<double> stride);

  [[nodiscard]] const Geometry& scan() const { return scan_; }
  /// The scan's least corner, which its blocks' coordinates start from.
  [[nodiscard]] const Point& origin() const { return origin_; }

  /// For each block that has enough points, the places in the scan of `count` of them. Throws if
  /// there is no such block.
  [[nodiscard]] std::vector<std::vector<std::uint32_t>> sample(std::size_t count,
                                                               Random& random) const;
  /// Those points' channels.
  [[nodiscard]] std::vector<float> channels(const std::vector<std::uint32_t>& points) const;

 private:
  template <class Visit>
  void visit_blocks(const Point& point, const Visit& visit) const;

  Geometry scan_;
  double size_;
  std::optional<double> stride_;
  double inverse_step_;
  Point origin_{};
  Point extent_{};
  std::array<std::int64_t, 2> counts_{};  ///< Of blocks along x and y.
};

}  // namespace overspill::io
