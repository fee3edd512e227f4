// OFF and OBJ. Faces count on every vertex's place, so a bad line is refused and never dropped.
#include "fields.hpp"
#include "text_cursor.hpp"

namespace overspill::io::geometry {
namespace {

using Colours = std::vector<std::array<float, 3>>;

/// Takes a copy of the cursor, so that the caller's can stay in registers.
[[noreturn]] void fail_line(TextCursor cursor, std::string_view expected) {
  fail("line {}: expected {}, but found {}", cursor.line_number(), expected,
       excerpt(cursor.line()));
}

void require_no_labels(const GeometryOptions& options, std::string_view format) {
  if (options.label_column) {
    fail("an {} file has no column '{}' for labels", format, *options.label_column);
  }
}

/// Adds the line's point, and its colour if one follows after `before_colour` other numbers.
[[gnu::always_inline]] inline void read_vertex(TextCursor& cursor, Geometry& mesh, Colours* colours,
                                               std::size_t before_colour) {
  std::array<double, 3>& point = mesh.points.emplace_back();
  for (double& coordinate : point) {
    if (!cursor.number(coordinate)) fail_line(cursor, "a vertex of three numbers");
  }
  std::array<float, 3> colour{};
  std::size_t extras = 0;
  for (double extra = 0; !cursor.line_is_done(); ++extras) {
    if (!cursor.number(extra)) fail_line(cursor, "a vertex of numbers");
    if (extras >= before_colour && extras < before_colour + 3) {
      colour[extras - before_colour] = static_cast<float>(extra);
    }
  }
  if (colours != nullptr && extras >= before_colour + 3) colours->push_back(colour);
}

void set_vertex_colours(Geometry& mesh, const Colours& colours) {
  if (colours.size() == mesh.points.size()) {
    set_colours(mesh, colours, ColourRange::any);
  } else if (!colours.empty()) {
    mesh.warnings.push_back(fmt::format("its colours are left out: only {} of {} vertices have one",
                                        colours.size(), mesh.points.size()));
  }
}

struct OffHeader {
  std::string_view prefix;  ///< The letters before "OFF": C for colours, N for normals.
  std::uint64_t vertices = 0;
  std::uint64_t faces = 0;
  TextCursor body;
};

OffHeader read_off_header(const std::string& text) {
  TextCursor cursor(text);
  cursor.find_content();
  std::string_view prefix;
  // The keyword is optional, and ModelNet glues the first count to it.
  const std::string_view first = TextCursor(cursor).word();
  if (const std::size_t at = first.find("OFF"); at != std::string_view::npos) {
    prefix = first.substr(0, at);
    if (prefix.find_first_not_of("STCN") != std::string_view::npos) {
      fail("it is {}, but only three-dimensional OFF is read", excerpt(first));
    }
    cursor.skip(at + 3);
    cursor.find_content();
  }
  if (TextCursor(cursor).word() == "BINARY") fail("it is binary OFF; save it as text, or as PLY");
  std::uint64_t vertices = 0;
  std::uint64_t faces = 0;
  if (!cursor.count(vertices) || !cursor.count(faces)) {
    fail_line(cursor, "OFF and then the counts of vertices and faces");
  }
  check_claim(vertices, "vertices", sizeof "0 0 0", cursor.rest().size());
  check_claim(faces, "faces", sizeof "0", cursor.rest().size());
  cursor.next_line();
  return {prefix, vertices, faces, cursor};
}

/// Returns the number of vertices that its corners need.
std::uint64_t read_obj_face(TextCursor& cursor, Geometry& mesh) {
  Fan fan(mesh);
  std::int64_t needed = 0;
  while (!cursor.line_is_done()) {
    const std::string_view corner = cursor.word();
    if (corner == "\\") {
      cursor.next_line();
      continue;
    }
    const char* end = corner.data() + corner.size();
    std::int32_t stored = 0;
    const auto [next, error] = std::from_chars(corner.data(), end, stored);
    if (error != std::errc() || (next != end && *next != '/') ||
        std::any_of(next, end, is_control)) {
      fail_line(cursor, "a face of vertex numbers");
    }
    const auto so_far = static_cast<std::int64_t>(mesh.points.size());
    const std::int64_t index = stored < 0 ? so_far + stored : stored - 1;
    if (index < 0) {
      fail("line {}: a face uses vertex {}, but they count from 1, and there are {} so far",
           cursor.line_number(), stored, so_far);
    }
    fan.add(static_cast<std::uint32_t>(index));
    needed = std::max(needed, index + 1);
  }
  return needed;
}

}  // namespace

Geometry parse_off(const std::string& text, const GeometryOptions& options) {
  require_no_labels(options, "OFF");
  const OffHeader header = read_off_header(text);
  TextCursor cursor = header.body;
  Geometry mesh{.format = std::string(header.prefix) + "OFF"};

  Colours colours;
  const bool has_colours = header.prefix.find('C') != std::string_view::npos;
  const std::size_t before_colour = header.prefix.find('N') != std::string_view::npos ? 3 : 0;
  mesh.points.reserve(header.vertices);
  for (std::uint64_t vertex = 0; vertex < header.vertices; ++vertex, cursor.next_line()) {
    if (!cursor.find_content()) {
      fail("it is cut short: it has {} of its {} vertices", vertex, header.vertices);
    }
    read_vertex(cursor, mesh, has_colours ? &colours : nullptr, before_colour);
  }
  set_vertex_colours(mesh, colours);

  mesh.triangles.reserve(header.faces);
  for (std::uint64_t face = 0; face < header.faces; ++face, cursor.next_line()) {
    if (!cursor.find_content())
      fail("it is cut short: it has {} of its {} faces", face, header.faces);
    std::uint64_t corners = 0;
    if (!cursor.count(corners)) fail_line(cursor, "a face");
    Fan fan(mesh);
    for (std::uint64_t index = 0; corners > 0; --corners) {
      if (!cursor.count(index)) fail_line(cursor, "a face with as many corners as it counts");
      if (index >= header.vertices) {
        fail("line {}: a face uses vertex {}, but there are {}, counted from 0",
             cursor.line_number(), index, header.vertices);
      }
      fan.add(static_cast<std::uint32_t>(index));
    }
  }
  if (cursor.find_content()) {
    mesh.warnings.push_back(fmt::format("line {}: it and the rest are more than the header counts",
                                        cursor.line_number()));
  }
  return mesh;
}

Geometry parse_obj(const std::string& text, const GeometryOptions& options) {
  require_no_labels(options, "OBJ");
  Geometry mesh{.format = "OBJ"};
  Colours colours;
  // A face may come before its vertices.
  std::uint64_t most_needed = 0;
  std::int64_t neediest_line = 0;
  for (TextCursor cursor(text); cursor.find_content(); cursor.next_line()) {
    const std::string_view keyword = cursor.word();
    if (keyword == "v") {
      read_vertex(cursor, mesh, &colours, 0);
    } else if (keyword == "f") {
      if (const std::uint64_t needed = read_obj_face(cursor, mesh); needed > most_needed) {
        most_needed = needed;
        neediest_line = cursor.line_number();
      }
    } else if (keyword[0] != '\0' && std::ranges::any_of(keyword, is_control)) {
      fail_line(cursor, "text without control bytes");
    } else if (keyword[0] == '\0' && cursor.rest().find_first_not_of('\0') != text.npos) {
      fail("this is binary data, not text");  // Some exporters do pad the end with zeros.
    }
  }
  if (most_needed > mesh.points.size()) {
    fail("line {}: a face uses vertex {}, but there are {}", neediest_line, most_needed,
         mesh.points.size());
  }
  set_vertex_colours(mesh, colours);
  return mesh;
}

}  // namespace overspill::io::geometry
