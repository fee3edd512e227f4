// ASPRS LAS 1.0 to 1.4 and LAZ, through LASzip.
#include <laszip/laszip_api.h>

#include <cmath>
#include <memory>
#include <sstream>

#include "fields.hpp"

namespace overspill::io::geometry {
namespace {

constexpr std::size_t kFirstColour = 7;
constexpr std::size_t kUsualFields = 10;

struct ExtraField {
  Field field;
  double scale = 1;
  double shift = 0;
};

/// The single numbers that the header describes in each point's extra bytes.
std::vector<ExtraField> extra_fields(const laszip_header& header, std::size_t extra_bytes) {
  constexpr std::size_t kEntryBytes = 192;
  constexpr std::array kTypes{Scalar{'u', 1}, Scalar{'i', 1}, Scalar{'u', 2}, Scalar{'i', 2},
                              Scalar{'u', 4}, Scalar{'i', 4}, Scalar{'u', 8}, Scalar{'i', 8},
                              Scalar{'f', 4}, Scalar{'f', 8}};
  std::vector<ExtraField> fields;
  for (const laszip_vlr& record :
       std::span(header.vlrs, header.number_of_variable_length_records)) {
    if (std::string_view(record.user_id, 9) != "LASF_Spec" || record.record_id != 4) continue;
    std::size_t offset = 0;
    for (std::size_t at = 0; at + kEntryBytes <= record.record_length_after_header;
         at += kEntryBytes) {
      const char* entry = reinterpret_cast<const char*>(record.data) + at;
      const unsigned type = record.data[at + 2];
      const unsigned flags = record.data[at + 3];  // Or the size, if there is no type.
      const Scalar scalar = kTypes.at((type + 9) % 10);
      if (type >= 1 && type <= 10 && offset + scalar.bytes <= extra_bytes) {
        fields.push_back({{std::string(entry + 4, strnlen(entry + 4, 32)), scalar, offset},
                          (flags & 8U) != 0 ? load_as<double>(entry + 112) : 1,
                          (flags & 16U) != 0 ? load_as<double>(entry + 136) : 0});
      }
      offset += type == 0 ? flags : scalar.bytes * ((type + 9) / 10);
    }
  }
  return fields;
}

std::array<double, kUsualFields> usual_values(const laszip_header& h, const laszip_point& p) {
  const auto real = [](int number) { return static_cast<double>(number); };
  // From 1.1, the older formats keep three flags above the class.
  const int flags =
      h.version_minor > 0 ? 0 : p.synthetic_flag + 2 * p.keypoint_flag + 4 * p.withheld_flag;
  return {
      p.X * h.x_scale_factor + h.x_offset,
      p.Y * h.y_scale_factor + h.y_offset,
      p.Z * h.z_scale_factor + h.z_offset,
      real(p.intensity),
      real(h.point_data_format >= 6 ? p.extended_classification : p.classification + 32 * flags),
      real(p.user_data),
      real(p.point_source_ID),
      real(p.rgb[0]),
      real(p.rgb[1]),
      real(p.rgb[2])};
}

}  // namespace

Geometry parse_las(const std::string& bytes, const GeometryOptions& options) {
  if (!bytes.starts_with("LASF")) fail("this is not a LAS file: it does not start with 'LASF'");
  // LASzip allocates for the records that the header claims, before it reads them.
  if (bytes.size() < 227 || load_as<std::uint32_t>(&bytes[96]) > bytes.size())
    fail("it is cut short or damaged within its header");
  check_claim(load_as<std::uint32_t>(&bytes[100]), "records", 54, bytes.size());
  std::istringstream stream(bytes);
  laszip_POINTER reader = nullptr;
  if (laszip_create(&reader) != 0) throw std::bad_alloc();
  const std::unique_ptr<void, void (*)(void*)> owner(reader, [](void* own) {
    laszip_close_reader(own);
    laszip_destroy(own);
  });
  const auto check = [&](int status) {
    laszip_CHAR* cause = nullptr;
    if (status != 0 && laszip_get_error(reader, &cause) == 0)
      fail("it is cut short or damaged: {}", cause);
  };
  laszip_BOOL is_compressed = 0;
  laszip_header* header = nullptr;
  laszip_point* point = nullptr;
  check(laszip_open_reader_stream(reader, stream, &is_compressed));
  check(laszip_get_header_pointer(reader, &header));
  check(laszip_get_point_pointer(reader, &point));
  for (const double scale :
       {header->x_scale_factor, header->y_scale_factor, header->z_scale_factor}) {
    if (scale == 0 || !std::isfinite(scale))
      fail("its header is damaged: an axis has the scale {}", scale);
  }
  const std::uint64_t count = header->number_of_point_records > 0
                                  ? header->number_of_point_records
                                  : header->extended_number_of_point_records;
  check_claim(count, "points", is_compressed != 0 ? 0 : header->point_data_record_length,
              bytes.size() - std::min<std::size_t>(header->offset_to_point_data, bytes.size()));

  std::vector<std::string> names{
      "x",   "y",     "z",   "intensity", "classification", "user_data", "point_source_id",
      "red", "green", "blue"};
  const std::vector<ExtraField> extras = extra_fields(*header, point->num_extra_bytes);
  const bool has_colour =
      std::string_view("\2\3\5\7\10\12").find(static_cast<char>(header->point_data_format)) !=
      std::string_view::npos;
  if (!has_colour) names.resize(kFirstColour);
  const std::size_t first_extra = names.size();
  Roles roles = roles_by_name(names);
  roles.range = ColourRange::whole;
  for (const ExtraField& extra : extras) names.push_back(extra.field.name);
  choose_label(roles, names, options);

  CloudBuilder builder(roles, std::min<std::uint64_t>(count, bytes.size()));
  std::vector<double> values(kUsualFields + extras.size());
  for (std::uint64_t i = 0; i < count; ++i) {
    check(laszip_read_point(reader));
    std::ranges::copy(usual_values(*header, *point), values.begin());
    for (std::size_t e = 0; e < extras.size(); ++e) {
      const auto& [field, scale, shift] = extras[e];
      const char* stored = reinterpret_cast<const char*>(point->extra_bytes) + field.offset;
      values[first_extra + e] = field.type.load(stored) * scale + shift;
    }
    builder.add(values.data());
  }
  Geometry cloud{.format = fmt::format("{} {}.{}, point format {}",
                                       is_compressed != 0 ? "LAZ" : "LAS", header->version_major,
                                       header->version_minor, header->point_data_format)};
  builder.finish(cloud);
  return cloud;
}

}  // namespace overspill::io::geometry
