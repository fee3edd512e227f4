// One parser a format, and what they all use. None allocates more than a fixed multiple of its
// input's size, whatever a header claims.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string_view>

#include "geometry.hpp"

namespace overspill::io::geometry {

/// A file is read whole, so this bounds memory.
constexpr std::uint64_t kLargestFile = std::uint64_t{16} << 30U;
/// Of the points, or the faces, that a header may claim.
constexpr std::uint64_t kMostRecords = 500'000'000;
/// Of the values in one point.
constexpr std::size_t kMostFields = 4096;
/// Dropped lines that are named in warnings. The rest are counted.
constexpr std::int64_t kMostNamedLines = 5;

Geometry parse_las(const std::string& bytes, const GeometryOptions& options);
Geometry parse_npy(const std::string& bytes, const GeometryOptions& options);
Geometry parse_obj(const std::string& text, const GeometryOptions& options);
Geometry parse_off(const std::string& text, const GeometryOptions& options);
Geometry parse_pcd(const std::string& bytes, const GeometryOptions& options);
Geometry parse_ply(const std::string& bytes, const GeometryOptions& options);
Geometry parse_pts(const std::string& text, const GeometryOptions& options);
Geometry parse_table(const std::string& text, const GeometryOptions& options);
std::vector<std::int64_t> parse_labels(const std::string& text);

/// What a parser throws. The caller adds the path.
struct Malformed : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

template <class... Values>
[[noreturn]] void fail(fmt::format_string<Values...> cause, Values&&... values) {
  throw Malformed(fmt::format(cause, std::forward<Values>(values)...));
}

/// Call it before allocating: fails unless `count` of `least_bytes` each fit in `bytes_left`.
inline void check_claim(std::uint64_t count, std::string_view things, std::uint64_t least_bytes,
                        std::uint64_t bytes_left) {
  if (least_bytes > 0 && count > bytes_left / least_bytes) {
    fail("it is cut short or damaged: its header claims {} {}, but has data for at most {}", count,
         things, bytes_left / least_bytes);
  }
  if (count > kMostRecords) {
    fail("its header claims {} {}, past the limit of {}", count, things, kMostRecords);
  }
}

/// Adds a polygon to a mesh as a fan of triangles, a corner at a time.
class Fan {
 public:
  explicit Fan(Geometry& mesh) : mesh_(mesh) { ++mesh.faces; }

  void add(std::uint32_t corner) {
    if (corners_ == 0) first_ = corner;
    if (++corners_ >= 3) mesh_.triangles.push_back({first_, previous_, corner});
    previous_ = corner;
  }

 private:
  Geometry& mesh_;
  std::uint64_t corners_ = 0;
  std::uint32_t first_ = 0;
  std::uint32_t previous_ = 0;
};

/// Turns the lines that a cloud does without into warnings.
class DroppedLines {
 public:
  void add(std::int64_t line, const std::string& cause) {
    if (++count_ <= kMostNamedLines) named_.push_back(fmt::format("line {}: {}", line, cause));
  }

  [[nodiscard]] std::int64_t count() const { return count_; }

  /// Fails if they outnumber the cloud's points.
  void report(Geometry& cloud) const {
    if (count_ > static_cast<std::int64_t>(cloud.points.size())) {
      fail("most of its lines are not points, such as {}", named_.front());
    }
    std::vector<std::string> warnings;
    warnings.reserve(named_.size() + 1);
    for (const std::string& line : named_) warnings.push_back("dropped " + line);
    if (count_ > kMostNamedLines)
      warnings.push_back(fmt::format("{} lines were dropped in all", count_));
    cloud.warnings.insert(cloud.warnings.begin(), warnings.begin(), warnings.end());
  }

 private:
  std::int64_t count_ = 0;
  std::vector<std::string> named_;
};

}  // namespace overspill::io::geometry
