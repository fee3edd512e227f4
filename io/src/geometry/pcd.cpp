// The Point Cloud Library's format.
extern "C" {
#include <lzf.h>
}

#include "fields.hpp"
#include "text_cursor.hpp"

namespace overspill::io::geometry {
namespace {

/// LZF's longest copy makes 264 bytes from 3.
constexpr std::uint64_t kMostExpansion = 88;

struct PcdHeader {
  std::vector<Field> fields;          ///< With the offsets and strides of whole records.
  std::vector<std::uint64_t> counts;  ///< Of each field's values. Only its first is used.
  std::size_t record_bytes = 0;
  std::size_t record_values = 0;
  std::uint64_t points = 0;
  std::string_view encoding;
  int packed_colour = kAbsent;  ///< The field that holds 0xAARRGGBB, whatever type it declares.
};

std::vector<std::string_view> read_words(TextCursor& cursor) {
  std::vector<std::string_view> words;
  while (!cursor.line_is_done() && words.size() <= kMostFields) words.push_back(cursor.word());
  return words;
}

std::vector<std::uint64_t> read_counts(TextCursor& cursor) {
  std::vector<std::uint64_t> counts;
  do {
    if (!cursor.count(counts.emplace_back())) {
      fail("line {}: {} needs whole numbers", cursor.line_number(), excerpt(cursor.line()));
    }
  } while (!cursor.line_is_done() && counts.size() <= kMostFields);
  return counts;
}

void lay_out_fields(PcdHeader& header, const std::vector<std::string_view>& names,
                    std::vector<std::string_view> types, std::vector<std::uint64_t> sizes) {
  // Early versions leave these out.
  if (types.empty()) types.assign(names.size(), "F");
  if (sizes.empty()) sizes.assign(names.size(), 4);
  if (header.counts.empty()) header.counts.assign(names.size(), 1);
  if (types.size() != names.size() || sizes.size() != names.size() ||
      header.counts.size() != names.size()) {
    fail("its header has {} FIELDS, but {} of SIZE, {} of TYPE and {} of COUNT", names.size(),
         sizes.size(), types.size(), header.counts.size());
  }
  for (std::size_t i = 0; i < names.size(); ++i) {
    const Scalar type{static_cast<char>(types[i][0] | ('a' - 'A')), sizes[i]};
    if (!type.is_known() || header.counts[i] == 0) {
      fail("its field {} has TYPE {}, SIZE {} and COUNT {}, which PCD does not allow",
           excerpt(names[i]), excerpt(types[i]), sizes[i], header.counts[i]);
    }
    header.record_values += header.counts[i];
    if (header.record_values > kMostFields)
      fail("its points are past the limit of {} values", kMostFields);
    if ((names[i] == "rgb" || names[i] == "rgba") && type.bytes == 4) {
      header.packed_colour = static_cast<int>(i);
    }
    header.fields.push_back({std::string(names[i]), type, header.record_bytes});
    header.record_bytes += type.bytes * header.counts[i];
  }
  for (Field& field : header.fields) field.stride = header.record_bytes;
}

/// Leaves the cursor at the first byte of the data.
PcdHeader read_pcd_header(TextCursor& cursor) {
  PcdHeader header;
  std::vector<std::string_view> names;
  std::vector<std::string_view> types;
  std::vector<std::uint64_t> sizes;
  std::uint64_t width = 0;
  std::uint64_t height = 1;
  std::optional<std::uint64_t> points;
  for (; header.encoding.empty(); cursor.next_line()) {
    if (!cursor.find_content()) fail("this is not a whole PCD file: it has no DATA line");
    const std::string_view keyword = cursor.word();
    if (keyword == "FIELDS" || keyword == "COLUMNS") names = read_words(cursor);
    if (keyword == "TYPE") types = read_words(cursor);
    if (keyword == "SIZE") sizes = read_counts(cursor);
    if (keyword == "COUNT") header.counts = read_counts(cursor);
    if (keyword == "WIDTH") width = read_counts(cursor)[0];
    if (keyword == "HEIGHT") height = read_counts(cursor)[0];
    if (keyword == "POINTS") points = read_counts(cursor)[0];
    if (keyword == "DATA") header.encoding = cursor.word();
  }
  constexpr std::uint64_t kLongestSide = UINT32_MAX;  // So that the product cannot wrap.
  header.points = points.value_or(std::min(width, kLongestSide) * std::min(height, kLongestSide));
  lay_out_fields(header, names, std::move(types), std::move(sizes));
  return header;
}

/// Gives the bytes of a packed colour three fields of their own, after the stored ones.
void unpack_colour(PcdHeader& header, Roles& roles) {
  if (header.packed_colour == kAbsent) return;
  const Field packed = header.fields[header.packed_colour];
  for (std::size_t channel = 0; channel < 3; ++channel) {
    roles.colour[channel] = static_cast<int>(header.fields.size());
    header.fields.push_back({"", {'u', 1}, packed.offset + 2 - channel, packed.stride});
  }
  roles.range = ColourRange::whole;
}

/// Writers print a packed colour as an integer, or as the float that has the same bits.
std::uint32_t colour_bits(std::string_view word, double value) {
  if (is_whole(value) && word.find_first_of(".eE") == std::string_view::npos) {
    return static_cast<std::uint32_t>(static_cast<std::int64_t>(value));
  }
  return std::bit_cast<std::uint32_t>(static_cast<float>(value));
}

bool read_text_point(TextCursor& cursor, const PcdHeader& header, std::vector<double>& values) {
  for (std::size_t i = 0; i < header.counts.size(); ++i) {
    const bool is_colour = static_cast<int>(i) == header.packed_colour;
    const std::string_view word = is_colour ? TextCursor(cursor).word() : "";
    if (!cursor.number(values[i])) return false;
    if (is_colour) {
      const std::uint32_t bits = colour_bits(word, values[i]);
      for (std::size_t channel = 0; channel < 3; ++channel) {
        values[header.counts.size() + channel] = (bits >> (16 - 8 * channel)) & 0xFFU;
      }
    }
    double unused = 0;
    for (std::uint64_t left = header.counts[i]; left > 1; --left) {
      if (!cursor.number(unused)) return false;
    }
  }
  return cursor.line_is_done();
}

void read_text(TextCursor cursor, const PcdHeader& header, const Roles& roles, Geometry& cloud) {
  check_claim(header.points, "points", sizeof "0" * header.record_values, cursor.rest().size() + 1);
  CloudBuilder builder(roles, header.points);
  DroppedLines dropped;
  std::vector<double> values(header.fields.size());
  for (std::uint64_t point = 0; point < header.points; ++point, cursor.next_line()) {
    if (!cursor.find_content())
      fail("it is cut short: it has {} of its {} points", point, header.points);
    if (read_text_point(cursor, header, values)) {
      builder.add(values.data());
    } else {
      dropped.add(cursor.line_number(), fmt::format("{} is not {} numbers", excerpt(cursor.line()),
                                                    header.record_values));
    }
  }
  builder.finish(cloud);
  dropped.report(cloud);
  if (cursor.find_content()) cloud.warnings.emplace_back("it has more data than its header counts");
}

std::string decompressed(std::string_view data, const PcdHeader& header) {
  if (data.size() < 8) fail("it is cut short: it has no compressed data");
  const auto stored = load_as<std::uint32_t>(data.data());
  const auto expanded = load_as<std::uint32_t>(data.data() + 4);
  data.remove_prefix(8);
  if (stored > data.size()) {
    fail("it is cut short: it has {} of its {} compressed bytes", data.size(), stored);
  }
  check_claim(header.points, "points", header.record_bytes, stored * kMostExpansion);
  if (expanded != header.points * header.record_bytes) {
    fail("its compressed data holds {} bytes, but its {} points need {}", expanded, header.points,
         header.points * header.record_bytes);
  }
  std::string bytes(expanded, '\0');
  if (expanded > 0 && lzf_decompress(data.data(), stored, bytes.data(), expanded) != expanded) {
    fail("its compressed data is damaged");
  }
  return bytes;
}

/// Compressed data has all of one field's values, and then the next's.
void lay_out_by_column(PcdHeader& header) {
  for (std::size_t i = 0; i < header.fields.size(); ++i) {
    header.fields[i].offset *= header.points;
    header.fields[i].stride = header.fields[i].type.bytes * header.counts[i];
  }
}

}  // namespace

Geometry parse_pcd(const std::string& bytes, const GeometryOptions& options) {
  TextCursor cursor(bytes);
  PcdHeader header = read_pcd_header(cursor);
  Roles roles = roles_of(header.fields, options);
  const bool is_compressed = header.encoding == "binary_compressed";
  if (is_compressed) lay_out_by_column(header);
  unpack_colour(header, roles);

  Geometry cloud{.format = fmt::format("PCD, {}", header.encoding)};
  if (header.encoding == "ascii") {
    read_text(cursor, header, roles, cloud);
  } else if (header.encoding == "binary" || is_compressed) {
    const std::string expanded = is_compressed ? decompressed(cursor.rest(), header) : "";
    const std::string_view data = is_compressed ? expanded : cursor.rest();
    check_claim(header.points, "points", header.record_bytes, data.size());
    return read_binary(cloud, roles, data.data(), header.points, header.fields);
  } else {
    fail("its DATA is {}, not ascii, binary or binary_compressed", excerpt(header.encoding));
  }
  return cloud;
}

}  // namespace overspill::io::geometry
