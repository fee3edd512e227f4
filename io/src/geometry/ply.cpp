#include "fields.hpp"
#include "text_cursor.hpp"

namespace overspill::io::geometry {
namespace {

struct Property {
  std::string name;
  Scalar type;
  std::optional<Scalar> length_type;  ///< Only a list has one.
};

struct Element {
  std::string name;
  std::uint64_t count = 0;
  std::vector<Property> properties;
};

struct PlyHeader {
  bool is_text = false;
  bool big_endian = false;
  std::vector<Element> elements;

  [[nodiscard]] const Element* find(std::string_view name) const {
    const auto found = std::ranges::find_if(
        elements, [&](const Element& element) { return element.name == name; });
    return found == elements.end() ? nullptr : &*found;
  }
};

Scalar scalar_named(std::string_view name, const PlyHeader& header, const TextCursor& cursor) {
  struct Named {
    std::string_view old_name;
    std::string_view name;
    char kind;
    std::size_t bytes;
  };
  constexpr std::array kTypes{Named{"char", "int8", 'i', 1},     Named{"uchar", "uint8", 'u', 1},
                              Named{"short", "int16", 'i', 2},   Named{"ushort", "uint16", 'u', 2},
                              Named{"int", "int32", 'i', 4},     Named{"uint", "uint32", 'u', 4},
                              Named{"long", "int64", 'i', 8},    Named{"ulong", "uint64", 'u', 8},
                              Named{"half", "float16", 'f', 2},  Named{"float", "float32", 'f', 4},
                              Named{"double", "float64", 'f', 8}};
  for (const Named& type : kTypes) {
    if (name == type.name || name == type.old_name)
      return {type.kind, type.bytes, header.big_endian};
  }
  fail("line {}: {} is not a PLY type", cursor.line_number(), excerpt(name));
}

Property read_property(TextCursor& cursor, const PlyHeader& header) {
  Property property;
  std::string_view type = cursor.word();
  if (type == "list") {
    property.length_type = scalar_named(cursor.word(), header, cursor);
    type = cursor.word();
  }
  property.type = scalar_named(type, header, cursor);
  property.name = cursor.word();
  return property;
}

/// Leaves the cursor at the first byte of the data.
PlyHeader read_ply_header(TextCursor& cursor) {
  cursor.find_content();
  if (const std::string_view magic = cursor.word(); magic != "ply" && magic != "PLY") {
    fail("this is not a PLY file: it does not start with 'ply'");
  }
  PlyHeader header;
  bool has_format = false;
  for (cursor.next_line(); cursor.find_content(); cursor.next_line()) {
    const std::string_view keyword = cursor.word();
    if (keyword == "format") {
      const std::string_view format = cursor.word();
      header.is_text = format == "ascii";
      header.big_endian = format == "binary_big_endian";
      has_format = header.is_text || header.big_endian || format == "binary_little_endian";
      if (!has_format) fail("{} is not a PLY format", excerpt(format));
    } else if (keyword == "element") {
      Element& element = header.elements.emplace_back(Element{std::string(cursor.word())});
      if (!has_format) fail("its header has no format line before its elements");
      if (!cursor.count(element.count)) {
        fail("line {}: {} has no count", cursor.line_number(), excerpt(cursor.line()));
      }
    } else if (keyword == "property") {
      if (header.elements.empty()) fail("line {}: a property has no element", cursor.line_number());
      std::vector<Property>& properties = header.elements.back().properties;
      if (properties.size() == kMostFields)
        fail("it is past the limit of {} properties", kMostFields);
      properties.push_back(read_property(cursor, header));
    } else if (keyword == "end_header") {
      cursor.next_line();
      return header;
    }
  }
  fail("it is cut short: its header has no end_header");
}

/// The values of a text file, where each record has a line.
class TextValues {
 public:
  static constexpr bool kIsText = true;

  explicit TextValues(const TextCursor& cursor) : cursor_(cursor) {}

  /// The last line may lack its end.
  [[nodiscard]] std::size_t bytes_left() const { return cursor_.rest().size() + 1; }
  [[nodiscard]] const TextCursor& cursor() const { return cursor_; }
  bool find_record() { return cursor_.find_content(); }
  bool read(const Scalar& /*type*/, double& value) { return cursor_.number(value); }
  bool record_is_done() { return cursor_.line_is_done(); }
  void next_record() { cursor_.next_line(); }

 private:
  TextCursor cursor_;
};

class BinaryValues {
 public:
  static constexpr bool kIsText = false;

  explicit BinaryValues(std::string_view data) : data_(data) {}

  [[nodiscard]] std::size_t bytes_left() const { return data_.size(); }
  [[nodiscard]] bool find_record() const { return !data_.empty(); }
  bool read(const Scalar& type, double& value) {
    if (data_.size() < type.bytes) return false;
    value = type.load(take(type.bytes));
    return true;
  }
  static bool record_is_done() { return true; }
  static void next_record() {}

  const char* take(std::size_t bytes) {
    const char* start = data_.data();
    data_.remove_prefix(bytes);
    return start;
  }

 private:
  std::string_view data_;
};

template <class Values>
class BodyReader {
 public:
  BodyReader(const PlyHeader& header, Values values)
      : header_(header),
        values_(values),
        vertices_(header.find("vertex")),
        faces_(header.find("face")) {
    if (vertices_ == nullptr) fail("it has no vertex element");
  }

  Geometry read(const GeometryOptions& options) {
    for (const Element& element : header_.elements) {
      if (element.properties.empty() && &element != vertices_) continue;
      check_claim(element.count, excerpt(element.name) + " records", least_bytes(element),
                  values_.bytes_left());
      scalars_.assign(element.properties.size(), 0);
      if (&element == vertices_) {
        read_vertices(options);
      } else if (&element == faces_ && element.count > 0) {
        read_faces();
      } else {
        read_records(element, nullptr, [] {});
      }
    }
    dropped_.report(mesh_);
    if (header_.find("tristrips") != nullptr) {
      mesh_.warnings.emplace_back("its triangle strips are left out; save it with faces");
    }
    if (values_.find_record() && values_.bytes_left() > sizeof "\r\n") {
      mesh_.warnings.emplace_back("it has more data than its header counts");
    }
    return std::move(mesh_);
  }

 private:
  static std::size_t least_bytes(const Element& element) {
    std::size_t bytes = 0;
    for (const Property& property : element.properties) {
      bytes += Values::kIsText ? sizeof "0" : property.length_type.value_or(property.type).bytes;
    }
    return bytes;
  }

  void read_vertices(const GeometryOptions& options) {
    const std::size_t stride = least_bytes(*vertices_);
    std::vector<Field> fields;
    std::size_t offset = 0;
    bool has_lists = false;
    for (const Property& property : vertices_->properties) {
      fields.push_back({property.length_type ? "" : property.name, property.type, offset, stride});
      offset += property.type.bytes;
      has_lists = has_lists || property.length_type;
    }
    const Roles roles = roles_of(fields, options);
    if constexpr (!Values::kIsText) {
      if (!has_lists) {
        mesh_ = read_binary(std::move(mesh_), roles, values_.take(vertices_->count * stride),
                            vertices_->count, fields);
        return;
      }
    }
    CloudBuilder builder(roles, vertices_->count);
    read_records(*vertices_, nullptr, [&] { builder.add(scalars_.data()); });
    builder.finish(mesh_);
  }

  void read_faces() {
    const std::vector<Property>& properties = faces_->properties;
    const auto corners = std::ranges::find_if(properties, [](const Property& it) {
      return it.length_type && (it.name == "vertex_indices" || it.name == "vertex_index");
    });
    if (corners == properties.end()) fail("its faces have no list named vertex_indices");
    mesh_.triangles.reserve(faces_->count);
    const auto vertices = static_cast<double>(std::min(vertices_->count, kMostRecords));
    read_records(*faces_, &*corners, [&] {
      Fan fan(mesh_);
      for (const double index : list_) {
        if (!is_whole(index) || index < 0 || index >= vertices) {
          fail("face {} uses vertex {}, but there are {}, counted from 0", mesh_.faces, index,
               vertices_->count);
        }
        fan.add(static_cast<std::uint32_t>(index));
      }
    });
  }

  /// Calls `use` for each record, with its values in `scalars_` and those of `kept_list` in
  /// `list_`.
  template <class Use>
  void read_records(const Element& element, const Property* kept_list, const Use& use) {
    for (std::uint64_t record = 0; record < element.count; ++record, values_.next_record()) {
      const bool found = values_.find_record();
      if (found && read_record(element, kept_list)) {
        use();
      } else if (!found || !Values::kIsText) {
        fail("it is cut short or damaged: it has {} of its {} {} records", record, element.count,
             excerpt(element.name));
      } else if constexpr (Values::kIsText) {
        const std::string cause =
            fmt::format("{} does not match the header's {}", excerpt(values_.cursor().line()),
                        excerpt(element.name));
        // Faces count on every vertex's place.
        if (faces_ != nullptr && faces_->count > 0) {
          fail("line {}: {}", values_.cursor().line_number(), cause);
        }
        dropped_.add(values_.cursor().line_number(), cause);
      }
    }
  }

  bool read_record(const Element& element, const Property* kept_list) {
    list_.clear();
    double* scalar = scalars_.data();
    for (const Property& property : element.properties) {
      double& value = *scalar++;
      if (!values_.read(property.length_type ? *property.length_type : property.type, value))
        return false;
      if (!property.length_type) continue;
      if (!is_whole(value) || value < 0) return false;
      for (auto left = static_cast<std::int64_t>(value); left > 0; --left) {
        double item = 0;
        if (!values_.read(property.type, item)) return false;
        if (&property == kept_list) list_.push_back(item);
      }
    }
    return values_.record_is_done();
  }

  const PlyHeader& header_;
  Values values_;
  const Element* vertices_;
  const Element* faces_;
  Geometry mesh_;
  DroppedLines dropped_;
  std::vector<double> scalars_;
  std::vector<double> list_;
};

}  // namespace

Geometry parse_ply(const std::string& bytes, const GeometryOptions& options) {
  TextCursor cursor(bytes);
  const PlyHeader header = read_ply_header(cursor);
  Geometry mesh = header.is_text ? BodyReader(header, TextValues(cursor)).read(options)
                                 : BodyReader(header, BinaryValues(cursor.rest())).read(options);
  mesh.format = header.is_text
                    ? "PLY, text"
                    : fmt::format("PLY, binary {}-endian", header.big_endian ? "big" : "little");
  return mesh;
}

}  // namespace overspill::io::geometry
