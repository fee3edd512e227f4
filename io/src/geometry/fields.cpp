#include "fields.hpp"

#include <cmath>

#include "io/names.hpp"
#include "text_cursor.hpp"

namespace overspill::io::geometry {
namespace {

/// Up to one point in this many may have a damaged colour without changing how the rest are read.
constexpr std::size_t kPointsPerMisfit = 20;

/// Lower-case letters and digits, without units or the prefix that CloudCompare adds.
std::string plain_name(std::string_view name) {
  std::string plain;
  for (const char letter : name.substr(0, name.find_first_of("(["))) {
    if (letter >= 'A' && letter <= 'Z') plain += static_cast<char>(letter - 'A' + 'a');
    if (is_digit(letter) || (letter >= 'a' && letter <= 'z')) plain += letter;
  }
  return plain.starts_with("scalar") ? plain.substr(6) : plain;
}

std::string excerpts(std::vector<std::string> names) {
  for (std::string& name : names) name = excerpt(name);
  return listed(names, 20);
}

int find_label(const std::string& wanted, const std::vector<std::string>& names) {
  const auto width = static_cast<int>(names.size());
  const char* end = wanted.data() + wanted.size();
  int index = 0;
  if (const auto [next, error] = std::from_chars(wanted.data(), end, index);
      error == std::errc() && next == end) {
    if (index < -width || index >= width) {
      fail("it has no column {} for labels: its {} columns count from 0", index, width);
    }
    return index < 0 ? index + width : index;
  }
  if (std::ranges::all_of(names, [](const auto& name) { return name.empty(); })) {
    fail("its columns have no names, so give the labels' column as a number, not '{}'", wanted);
  }
  auto found = std::find(names.begin(), names.end(), wanted);
  if (const std::string plain = plain_name(wanted); found == names.end() && !plain.empty()) {
    found =
        std::ranges::find_if(names, [&](const auto& name) { return plain_name(name) == plain; });
  }
  if (found == names.end())
    fail("it has no field '{}' for labels, only {}", wanted, excerpts(names));
  return static_cast<int>(found - names.begin());
}

/// What some triples of values are like.
class ColourSurvey {
 public:
  void add(const std::array<float, 3>& colour) {
    const auto [red, green, blue] = colour;
    ++count_;
    const float largest = std::max(red, std::max(green, blue));
    past_one_ += largest > 1.001F ? 1 : 0;
    past_byte_ += largest > 255 ? 1 : 0;
    misfits_ += is_byte(red) && is_byte(green) && is_byte(blue) ? 0 : 1;
    axes_ += red + green + blue == 1 ? 1 : 0;
  }

  [[nodiscard]] std::size_t misfits() const { return misfits_; }
  [[nodiscard]] bool are_bytes() const { return misfits_ * kPointsPerMisfit <= count_; }
  [[nodiscard]] bool are_16_bit() const { return past_byte_ * kPointsPerMisfit > count_; }
  [[nodiscard]] bool are_fractions() const { return past_one_ == 0; }
  /// The normals of a flat surface, such as (0, 0, 1), are bytes too.
  [[nodiscard]] bool are_normals() const {
    return are_fractions() && (misfits_ > 0 || axes_ == count_);
  }

 private:
  static bool is_byte(float value) {
    return value >= 0 && value <= 255 && static_cast<float>(static_cast<int>(value)) == value;
  }

  std::size_t count_ = 0;
  std::size_t past_one_ = 0;
  std::size_t past_byte_ = 0;
  std::size_t misfits_ = 0;
  std::size_t axes_ = 0;
};

/// Whether three columns lie from 0 to 1, and are mostly not of a normal's length.
bool are_fractional_colours(const std::vector<std::vector<double>>& rows, int red) {
  std::size_t normals = 0;
  for (const std::vector<double>& row : rows) {
    if (!std::all_of(&row[red], &row[red] + 3,
                     [](double value) { return value >= 0 && value <= 1; }))
      return false;
    const double length = std::hypot(row[red], row[red + 1], row[red + 2]);
    normals += length == 0 || std::abs(length - 1) < 0.02 ? 1 : 0;
  }
  return 2 * normals < rows.size();
}

}  // namespace

float from_half(std::uint16_t bits) {
  const int exponent = (bits >> 10U) & 0x1F;
  const auto fraction = static_cast<float>(bits & 0x3FFU);
  float size =
      exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 0x1F) size = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000U) != 0 ? -size : size;
}

bool Scalar::is_known() const {
  if (bytes > 8 || !std::has_single_bit(bytes)) return false;
  return kind == 'i' || kind == 'u' || (kind == 'f' && bytes > 1);
}

double Scalar::load(const char* at) const {
  const auto integer = [&](auto bits) {
    return kind == 'u'
               ? static_cast<double>(bits)
               : static_cast<double>(std::bit_cast<std::make_signed_t<decltype(bits)>>(bits));
  };
  switch (bytes) {
    case 1:
      return integer(load_as<std::uint8_t>(at));
    case 2: {
      const auto bits = load_as<std::uint16_t>(at, big_endian);
      return kind == 'f' ? from_half(bits) : integer(bits);
    }
    case 4: {
      const auto bits = load_as<std::uint32_t>(at, big_endian);
      return kind == 'f' ? std::bit_cast<float>(bits) : integer(bits);
    }
    default: {
      const auto bits = load_as<std::uint64_t>(at, big_endian);
      return kind == 'f' ? std::bit_cast<double>(bits) : integer(bits);
    }
  }
}

std::vector<int> Roles::used() const {
  std::vector<int> fields{position[0], position[1], position[2], colour[0],
                          colour[1],   colour[2],   label};
  std::erase(fields, kAbsent);
  return fields;
}

Roles roles_by_name(const std::vector<std::string>& names) {
  std::vector<std::string> plain(names.size());
  std::transform(names.begin(), names.end(), plain.begin(), plain_name);
  const auto find = [&](std::initializer_list<std::string_view> usual) {
    for (const std::string_view name : usual) {
      const auto found = std::find(plain.begin(), plain.end(), name);
      if (found != plain.end()) return static_cast<int>(found - plain.begin());
    }
    return kAbsent;
  };
  Roles roles;
  roles.position = {find({"x", "posx", "positionx", "points0", "easting"}),
                    find({"y", "posy", "positiony", "points1", "northing"}),
                    find({"z", "posz", "positionz", "points2", "elevation", "height"})};
  const std::array colour{find({"red", "r", "diffusered", "rf"}),
                          find({"green", "g", "diffusegreen", "gf"}),
                          find({"blue", "b", "diffuseblue", "bf"})};
  if (std::find(colour.begin(), colour.end(), kAbsent) == colour.end()) roles.colour = colour;
  roles.label = find({"label", "labels", "class", "classification", "classid", "semantic",
                      "semanticlabel", "semclass"});
  return roles;
}

void choose_label(Roles& roles, const std::vector<std::string>& names,
                  const GeometryOptions& options) {
  if (!options.label_column) return;
  roles.label = find_label(*options.label_column, names);
  roles.label_was_asked_for = true;
  if (std::find(roles.position.begin(), roles.position.end(), roles.label) !=
      roles.position.end()) {
    fail("column {} of its {} is a coordinate, so it cannot hold labels", *options.label_column,
         names.size());
  }
}

Roles roles_of(const std::vector<Field>& fields, const GeometryOptions& options) {
  std::vector<std::string> names(fields.size());
  std::ranges::transform(fields, names.begin(), &Field::name);
  Roles roles = roles_by_name(names);
  if (!roles.has_position()) fail("its points need x, y and z, but have [{}]", excerpts(names));
  choose_label(roles, names, options);
  if (roles.colour[0] != kAbsent && fields[roles.colour[0]].type.kind != 'f') {
    roles.range = ColourRange::whole;
  }
  return roles;
}

std::string choose_colours(Roles& roles, const std::vector<std::vector<double>>& rows,
                           bool intensity_comes_first, const GeometryOptions& options) {
  if (rows.empty()) return {};
  if (const std::optional<int> red = options.colour_column) {
    const std::vector<int> taken = roles.used();
    if (*red < 0 || *red > std::ssize(rows.front()) - 3 ||
        std::ranges::any_of(taken, [&](int c) { return c >= *red && c < *red + 3; })) {
      fail("--colour-column {} does not start three columns that are free, of its {}", *red,
           rows.front().size());
    }
    roles.colour = {*red, *red + 1, *red + 2};
    return {};
  }
  roles.range = ColourRange::guessed;
  const auto survey_from = [&](int red) -> std::optional<ColourSurvey> {
    if (red + 3 > static_cast<int>(rows.front().size())) return {};
    if (roles.label >= red && roles.label < red + 3) return {};
    ColourSurvey survey;
    for (const std::vector<double>& row : rows) {
      survey.add({static_cast<float>(row[red]), static_cast<float>(row[red + 1]),
                  static_cast<float>(row[red + 2])});
    }
    return survey;
  };
  // Colours follow the position at once, or after an intensity, or after a normal.
  const int next = roles.position[2] + 1;
  const std::optional<ColourSurvey> adjacent = survey_from(next);
  std::vector<int> starts{next, next + 1};
  if (intensity_comes_first) starts = {next + 1, next};
  if (adjacent && adjacent->are_normals()) starts = {next + 3, next};
  const auto holds_bytes = [&](int red) {
    const std::optional<ColourSurvey> survey = survey_from(red);
    return survey && 2 * survey->misfits() < rows.size();
  };
  bool is_in_doubt = false;
  if (const auto red = std::ranges::find_if(starts, holds_bytes); red != starts.end()) {
    roles.colour = {*red, *red + 1, *red + 2};
    is_in_doubt = *red == next && holds_bytes(next + 1);
  } else if (adjacent && are_fractional_colours(rows, next)) {
    roles.colour = {next, next + 1, next + 2};
    roles.range = ColourRange::any;
    is_in_doubt = survey_from(next + 1) && are_fractional_colours(rows, next + 1);
  }
  if (!is_in_doubt) return {};
  return fmt::format(
      "columns {} to {} (from 0) are taken as colours. If column {} is an intensity and {} to {} "
      "are the colours, give prepare --colour-column {}",
      next, next + 2, next, next + 1, next + 3, next + 1);
}

bool is_label(double value) { return is_whole(value) || std::isnan(value); }

std::int64_t as_label(double value) {
  return std::isnan(value) ? kNoLabel : static_cast<std::int64_t>(value);
}

CloudBuilder::CloudBuilder(const Roles& roles, std::size_t expected_points) : roles_(roles) {
  cloud_.points.reserve(expected_points);
  if (roles.colour[0] != kAbsent) colours_.reserve(expected_points);
  if (roles.label != kAbsent) cloud_.labels.reserve(expected_points);
}

void CloudBuilder::add_label(double label) {
  if (is_label(label)) {
    cloud_.labels.push_back(as_label(label));
    return;
  }
  if (const auto [x, y, z] = cloud_.points.back(); !std::isfinite(x + y + z)) {
    cloud_.labels.push_back(kNoLabel);  // A gap in a scan may hold anything.
    return;
  }
  const std::string problem = fmt::format("point {} has the label {}, which is not a whole number",
                                          cloud_.points.size(), label);
  if (roles_.label_was_asked_for) throw Malformed(problem);
  cloud_.warnings.push_back("its labels are left out: " + problem);
  cloud_.labels = {};
  roles_.label = kAbsent;
}

Geometry read_binary(Geometry cloud, const Roles& roles, const char* data, std::size_t count,
                     const std::vector<Field>& fields) {
  CloudBuilder builder(roles, count);
  const std::vector<int> used = roles.used();
  std::vector<double> values(fields.size());
  for (std::size_t point = 0; point < count; ++point) {
    for (const int index : used) {
      const Field& field = fields[index];
      values[index] = field.type.load(data + field.offset + point * field.stride);
    }
    builder.add(values.data());
  }
  builder.finish(cloud);
  return cloud;
}

void CloudBuilder::finish(Geometry& geometry) {
  geometry.points = std::move(cloud_.points);
  geometry.labels = std::move(cloud_.labels);
  geometry.warnings.insert(geometry.warnings.end(), cloud_.warnings.begin(), cloud_.warnings.end());
  set_colours(geometry, colours_, roles_.range);
}

void set_colours(Geometry& geometry, std::span<const std::array<float, 3>> colours,
                 ColourRange range) {
  ColourSurvey survey;
  for (const std::array<float, 3>& colour : colours) survey.add(colour);
  float scale = 1;
  if (range == ColourRange::guessed) {
    if (!survey.are_bytes() || survey.are_normals()) return;
    if (survey.misfits() > 0) {
      geometry.warnings.push_back(fmt::format(
          "{} of its colours had to be rounded to whole numbers from 0 to 255", survey.misfits()));
    }
  } else if (range == ColourRange::any && survey.are_fractions()) {
    scale = 255;
  } else if (survey.are_16_bit()) {
    scale = 1.0F / 256;
  }
  // Writers widen a byte by 256 or by 257, and rounding down undoes both.
  const float rounding = scale < 1 ? 0 : 0.5F;
  geometry.colours.resize(colours.size());
  std::transform(colours.begin(), colours.end(), geometry.colours.begin(), [=](const auto& colour) {
    const auto byte = [=](float value) {  // In this order, NaN becomes 0.
      return static_cast<std::uint8_t>(std::min(std::max(0.0F, value * scale + rounding), 255.0F));
    };
    return std::array{byte(colour[0]), byte(colour[1]), byte(colour[2])};
  });
}

}  // namespace overspill::io::geometry
