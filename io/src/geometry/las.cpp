// ASPRS LAS, versions 1.0 to 1.4.
#include <cmath>

#include "fields.hpp"

namespace overspill::io::geometry {
namespace {

// Offsets in the header.
constexpr std::size_t kVersion = 24;
constexpr std::size_t kHeaderSize = 94;
constexpr std::size_t kPointsOffset = 96;
constexpr std::size_t kPointFormat = 104;
constexpr std::size_t kRecordLength = 105;
constexpr std::size_t kLegacyCount = 107;
constexpr std::size_t kScales = 131;
constexpr std::size_t kOrigin = 155;
constexpr std::size_t kShortestHeader = 227;
constexpr std::size_t kWideCount = 247;

constexpr unsigned kCompressionBits = 0xC0;
constexpr unsigned kFirstExtendedFormat = 6;
constexpr int kClassField = 4;

struct PointFormat {
  std::size_t least_bytes;
  std::size_t colour_offset;  ///< 0 if it has no colour.
};

constexpr std::array<PointFormat, 11> kPointFormats{{{20, 0},
                                                     {28, 0},
                                                     {26, 20},
                                                     {34, 28},
                                                     {57, 0},
                                                     {63, 28},
                                                     {30, 0},
                                                     {36, 30},
                                                     {38, 30},
                                                     {59, 0},
                                                     {67, 30}}};

std::vector<Field> fields_of(unsigned format, std::size_t stride) {
  const bool is_extended = format >= kFirstExtendedFormat;
  std::vector<Field> fields{{"x", {'i', 4}, 0},
                            {"y", {'i', 4}, 4},
                            {"z", {'i', 4}, 8},
                            {"intensity", {'u', 2}, 12},
                            {"classification", {'u', 1}, is_extended ? 16U : 15U},
                            {"user_data", {'u', 1}, 17},
                            {"point_source_id", {'u', 2}, is_extended ? 20U : 18U}};
  if (std::size_t offset = kPointFormats[format].colour_offset; offset > 0) {
    for (const char* name : {"red", "green", "blue"}) {
      fields.push_back({name, {'u', 2}, offset});
      offset += 2;
    }
  }
  for (Field& field : fields) field.stride = stride;
  return fields;
}

void scale_points(Geometry& cloud, const char* header) {
  std::array<double, 3> scale{};
  std::array<double, 3> origin{};
  for (std::size_t axis = 0; axis < 3; ++axis) {
    scale[axis] = load_as<double>(header + kScales + 8 * axis);
    origin[axis] = load_as<double>(header + kOrigin + 8 * axis);
    if (scale[axis] == 0 || !std::isfinite(scale[axis] + origin[axis])) {
      fail("its header is damaged: an axis has the scale {} and the offset {}", scale[axis],
           origin[axis]);
    }
  }
  for (std::array<double, 3>& point : cloud.points) {
    for (std::size_t axis = 0; axis < 3; ++axis)
      point[axis] = point[axis] * scale[axis] + origin[axis];
  }
}

}  // namespace

Geometry parse_las(const std::string& bytes, const GeometryOptions& options) {
  if (!bytes.starts_with("LASF")) fail("this is not a LAS file: it does not start with 'LASF'");
  if (bytes.size() < kShortestHeader) fail("it is cut short within its header");
  const char* header = bytes.data();
  const unsigned major = load_as<std::uint8_t>(header + kVersion);
  const unsigned minor = load_as<std::uint8_t>(header + kVersion + 1);
  const unsigned format = load_as<std::uint8_t>(header + kPointFormat);
  if ((format & kCompressionBits) != 0) {
    fail(
        "it is compressed as LAZ; convert it first, with `pdal translate IN.laz OUT.las` or "
        "`laszip -i IN.laz -o OUT.las`");
  }
  if (major != 1 || minor > 4) fail("it is LAS {}.{}, but only 1.0 to 1.4 are read", major, minor);
  if (format >= kPointFormats.size()) fail("it has point format {}, but LAS has 0 to 10", format);

  const std::size_t stride = load_as<std::uint16_t>(header + kRecordLength);
  if (stride < kPointFormats[format].least_bytes) {
    fail("its records have {} bytes, but point format {} needs {}", stride, format,
         kPointFormats[format].least_bytes);
  }
  const std::size_t header_size = load_as<std::uint16_t>(header + kHeaderSize);
  const std::size_t start = load_as<std::uint32_t>(header + kPointsOffset);
  if (start < std::max(header_size, kShortestHeader) || start > bytes.size()) {
    fail("it is cut short or damaged: its points start at byte {} of {}", start, bytes.size());
  }
  std::uint64_t count = load_as<std::uint32_t>(header + kLegacyCount);
  if (count == 0 && minor == 4 && header_size >= kWideCount + 8) {
    count = load_as<std::uint64_t>(header + kWideCount);
  }
  check_claim(count, "points", stride, bytes.size() - start);

  const std::vector<Field> fields = fields_of(format, stride);
  const Roles roles = roles_of(fields, options);
  CloudBuilder builder(roles, count);
  builder.add_binary(header + start, count, fields);
  Geometry cloud{.format = fmt::format("LAS {}.{}, point format {}", major, minor, format)};
  builder.finish(cloud);
  scale_points(cloud, header);
  // From 1.1, the older formats keep three flags above the class.
  if (roles.label == kClassField && format < kFirstExtendedFormat && minor > 0) {
    for (std::int64_t& label : cloud.labels) label &= 0x1F;
  }
  return cloud;
}

}  // namespace overspill::io::geometry
