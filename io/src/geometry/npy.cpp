// NumPy's format: a table with a row a point, or a list of records with named fields.
#include <fmt/ranges.h>

#include "fields.hpp"
#include "text_cursor.hpp"

namespace overspill::io::geometry {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kSampledRows = 64;
/// A table that is wider than this, and than it is long, has most likely a column a point.
constexpr std::uint64_t kWidestShortTable = 16;

/// Reads the Python literals of the header.
class Literal {
 public:
  /// Starts at the value of one key.
  Literal(std::string_view header, std::string_view key) : key_(key) {
    std::size_t at = header.find(fmt::format("'{}':", key));
    if (at == std::string_view::npos) at = header.find(fmt::format("\"{}\":", key));
    if (at == std::string_view::npos) fail("its header has no '{}'", key);
    rest_ = header.substr(at + key.size() + 3);
  }

  bool take(std::string_view token) {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void require(std::string_view token) {
    if (!take(token)) fail_here();
  }

  std::string_view string() {
    const char* quote = take("\"") ? "\"" : "'";
    if (*quote == '\'') require(quote);
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(text.size());
    require(quote);
    return text;
  }

  std::vector<std::uint64_t> tuple() {
    std::vector<std::uint64_t> sizes;
    for (require("("); !take(")"); take(",")) {
      const auto [next, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), sizes.emplace_back());
      if (error != std::errc()) fail_here();
      rest_.remove_prefix(next - rest_.data());
      take("L");  // From Python 2.
    }
    return sizes;
  }

 private:
  [[noreturn]] void fail_here() const {
    fail("its header's '{}' cannot be read, at {}", key_, excerpt(rest_));
  }

  std::string_view key_;
  std::string_view rest_;
};

/// From such as "<f4".
Scalar scalar_named(std::string_view name) {
  Scalar type{.bytes = 0};
  if (name.size() == 3 && is_digit(name[2])) {
    type = {name[1] == 'b' ? 'u' : name[1], static_cast<std::size_t>(name[2] - '0'),
            name[0] == '>'};
  }
  if (!type.is_known()) {
    fail("it holds the type {}, but only floats and integers are read", excerpt(name));
  }
  return type;
}

std::vector<Field> record_fields(Literal& description) {
  std::vector<Field> fields;
  std::size_t offset = 0;
  for (; !description.take("]"); description.take(",")) {
    if (fields.size() == kMostFields) fail("it is past the limit of {} fields", kMostFields);
    description.require("(");
    const std::string_view name = description.string();
    description.require(",");
    fields.push_back({std::string(name), scalar_named(description.string()), offset});
    if (!description.take(")")) fail("its field {} is not a single number", excerpt(name));
    offset += fields.back().type.bytes;
  }
  for (Field& field : fields) field.stride = offset;
  return fields;
}

std::vector<Field> table_fields(Scalar type, const std::vector<std::uint64_t>& shape,
                                bool is_fortran_order) {
  if (shape.size() != 2 || shape[1] < 3) {
    fail("its shape is ({}), but a cloud's is (points, 3 or more)", fmt::join(shape, ", "));
  }
  if (shape[1] > std::max(shape[0], kWidestShortTable) || shape[1] > kMostFields) {
    fail("its shape is ({}), but a cloud has a row a point; transpose it", fmt::join(shape, ", "));
  }
  std::vector<Field> fields;
  for (std::size_t column = 0; column < shape[1]; ++column) {
    fields.push_back({"", type, column * type.bytes * (is_fortran_order ? shape[0] : 1),
                      type.bytes * (is_fortran_order ? 1 : shape[1])});
  }
  return fields;
}

Roles table_roles(const char* data, std::size_t count, const std::vector<Field>& fields,
                  const GeometryOptions& options, std::string& colour_doubt) {
  Roles roles{.position = {0, 1, 2}};
  choose_label(roles, std::vector<std::string>(fields.size()), options);
  std::vector<std::vector<double>> rows(std::min(count, kSampledRows));
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (const Field& field : fields) {
      rows[row].push_back(field.type.load(data + field.offset + row * field.stride));
    }
  }
  colour_doubt = choose_colours(roles, rows, false, options);
  return roles;
}

}  // namespace

Geometry parse_npy(const std::string& bytes, const GeometryOptions& options) {
  if (!bytes.starts_with(kMagic)) fail("this is not an NPY file, as numpy.save writes");
  constexpr std::size_t kLengthOffset = 8;
  if (bytes.size() < kLengthOffset + 4) fail("it is cut short within its header");
  const Scalar length_type{'u', bytes[kMagic.size()] == 1 ? 2U : 4U};
  const auto length = static_cast<std::size_t>(length_type.load(&bytes[kLengthOffset]));
  std::string_view data = std::string_view(bytes).substr(kLengthOffset + length_type.bytes);
  if (length > data.size()) fail("it is cut short within its header");
  const std::string_view header = data.substr(0, length);
  data.remove_prefix(length);

  const std::vector<std::uint64_t> shape = Literal(header, "shape").tuple();
  Literal description(header, "descr");
  const bool has_records = description.take("[");
  if (has_records && shape.size() != 1) {
    fail("its records have the shape ({}), but a cloud's have one axis", fmt::join(shape, ", "));
  }
  const std::vector<Field> fields =
      has_records ? record_fields(description)
                  : table_fields(scalar_named(description.string()), shape,
                                 Literal(header, "fortran_order").take("True"));
  std::size_t record_bytes = 0;
  for (const Field& field : fields) record_bytes += field.type.bytes;
  const std::uint64_t count = shape[0];
  check_claim(count, "points", record_bytes, data.size());

  Geometry cloud{.format =
                     fmt::format("NPY, {} {}", fields.size(), has_records ? "fields" : "columns")};
  const Roles roles = has_records
                          ? roles_of(fields, options)
                          : table_roles(data.data(), count, fields, options, cloud.colour_doubt);
  return read_binary(cloud, roles, data.data(), count, fields);
}

}  // namespace overspill::io::geometry
