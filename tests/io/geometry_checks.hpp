// Reads a cloud or a mesh from the bytes that a test gives.
#pragma once

#include "io/src/geometry/geometry.hpp"
#include "support/checks.hpp"
#include "support/files.hpp"

namespace overspill::test {

using Points = std::vector<std::array<double, 3>>;
using Colours = std::vector<std::array<std::uint8_t, 3>>;
using Labels = std::vector<std::int64_t>;
using Triangles = std::vector<std::array<std::uint32_t, 3>>;

inline io::Geometry read_as(const std::string& name, const std::string& bytes,
                            const io::GeometryOptions& options = {}) {
  const Scratch scratch;
  write_file(scratch / name, bytes);
  return io::read_geometry(scratch / name, options);
}

inline void check_fails(const std::string& name, const std::string& bytes, const std::string& cause,
                        const io::GeometryOptions& options = {}) {
  check_refused([&] { read_as(name, bytes, options); }, {name + ": ", cause});
}

}  // namespace overspill::test
