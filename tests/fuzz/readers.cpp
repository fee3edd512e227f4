// A libFuzzer target for each of our file readers. OVERSPILL_FUZZ names one, and OVERSPILL_FUZZ_DIR
// a folder for its input, with a `corpus` that gets the seeds. See scripts/fuzz.
#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <stdexcept>

#include "io/geometry_files.hpp"
#include "io/safetensors.hpp"
#include "io/src/geometry/geometry.hpp"
#include "io/src/idx.hpp"
#include "io/text.hpp"

namespace {

using namespace overspill::io;
using namespace overspill::test;
using namespace std::string_literals;
namespace fs = std::filesystem;

/// A refusal is a right answer. Any other exception is a finding.
template <class Action>
void allowing_refusal(const Action& action) {
  try {
    action();
  } catch (const std::invalid_argument& refusal) {
    if (*refusal.what() == '\0') std::abort();
  }
}

void check_promises(const Geometry& geometry) {
  const std::size_t points = geometry.points.size();
  if (!geometry.colours.empty() && geometry.colours.size() != points) std::abort();
  if (!geometry.labels.empty() && geometry.labels.size() != points) std::abort();
  for (const auto& triangle : geometry.triangles) {
    if (*std::max_element(triangle.begin(), triangle.end()) >= points) std::abort();
  }
}

void fuzz_geometry(const fs::path& path) {
  const std::array<GeometryOptions, 4> options{{{}, {}, {"-1"}, {"label"}}};
  check_promises(read_geometry(path, options[fs::file_size(path) % options.size()]));
}

void fuzz_idx(const fs::path& path) {
  IdxReader reader(path);
  const std::int64_t batch = std::max<std::int64_t>(1, 4096 / reader.item_bytes());
  while (!reader.read(batch).empty()) continue;
}

void fuzz_safetensors(const fs::path& path) {
  SafetensorsReader reader(path);
  for (const auto& tensor : reader.shapes()) {
    // A caller brings a buffer of its model's shape, and never sizes one from the file.
    double size = 1;
    for (const std::int64_t axis : tensor.second) size *= static_cast<double>(axis);
    std::vector<float> values(size >= 0 && size <= 4096 ? static_cast<std::size_t>(size) : 0);
    if (size <= 4096) allowing_refusal([&] { reader.read_floats(tensor.first, values); });
    allowing_refusal([&] { reader.read_count(tensor.first); });
  }
}

struct Target {
  std::string name;  ///< Also the input's extension.
  void (*read)(const fs::path&);
  std::vector<std::string> seeds;
};

std::vector<Target> all_targets() {
  const std::string tensors =
      R"({"w":{"dtype":"F16","shape":[2],"data_offsets":[8,12]},"__metadata__":{"a":"b"},)"
      R"("n":{"dtype":"I64","shape":[],"data_offsets":[0,8]}})";
  const std::string idx = packed(std::endian::big, 0x0802, 2, 3) + "abcdef";
  // A gzip member with one stored block.
  const auto idx_sum =
      static_cast<std::uint32_t>(crc32(0, reinterpret_cast<const Bytef*>(idx.data()), idx.size()));
  const std::string gzipped_idx =
      "\x1F\x8B\x08\0\0\0\0\0\0\x03\x01\x12\0\xED\xFF"s + idx + little_endian(idx_sum, 18);
  return {
      {"ply",
       fuzz_geometry,
       {text_ply_square(), binary_ply_square(std::endian::little),
        binary_ply_square(std::endian::big)}},
      {"off",
       fuzz_geometry,
       {"OFF3 1 0\n0 0 0\n1 0 0\n0 1.5 0\n3 0 1 2\n", "# a\nCNOFF\n1 0 0\n0 0 0 0 0 1 9 8 7\n"}},
      {"obj", fuzz_geometry, {"v 0 0 0 1 1 0\nv 1 0 0 0 0 1\nvn 0 0 1\nf 1/1/1 -1//1 \\\n2\n"}},
      {"pcd",
       fuzz_geometry,
       {pcd_pair("ascii"), pcd_pair("binary"), pcd_pair("binary_compressed")}},
      {"las", fuzz_geometry, {las_point(2, 3), las_point(4, 7)}},
      {"npy",
       fuzz_geometry,
       {npy_file("'<i4'", "(1, 7)", little_endian(1, 2, 3, 4, 5, 6, 7), true),
        npy_file("[('x', '<f4'), ('y', '>f2'), ('z', '|u1'), ('label', '<f8')]", "(1,)",
                 "123456789012345")}},
      {"csv",
       fuzz_geometry,
       {"1.5 2 3 4 5 6\n-1 2e3 3 4 5 6\n", "Title\r\nX [m];y;z;label\r\n1.000,5;\"2\";3;4;\r\n",
        ",0,1,2\n0,1.5,2,3\n", "//x\ty\tz\tr\tg\tb\n1\t2\t3\t0.5\t0\t1\n",
        "\xFF\xFE"
        "1\0 \0002\0 \0003\0"s}},
      {"pts", fuzz_geometry, {"1\n1 2 3 -9 4 5 6\n1\n1 2 3 -9 4 5 6\n"}},
      {"seg", [](const fs::path& path) { read_point_labels(path); }, {"label\n1\n2.000\n\"3\";\n"}},
      {"idx", fuzz_idx, {idx, gzipped_idx}},
      {"safetensors",
       fuzz_safetensors,
       {little_endian(std::uint64_t{tensors.size()}) + tensors + "123456789012"}},
      {"list",
       [](const fs::path& path) { read_entries(path); },
       {"\xEF\xBB\xBF"
        "a.h5\r\n# b\n \"c\",\n",
        "\xFF\xFEx\0\n\0"s}}};
}

void write(const fs::path& path, std::string_view bytes) {
  fs::remove(path);  // Some file systems flush a file that is overwritten.
  if (!(std::ofstream(path, std::ios::binary) << bytes << std::flush)) {
    throw std::runtime_error("cannot write " + path.string());
  }
}

void (*read_input)(const fs::path&) = nullptr;
fs::path input_path;

}  // namespace

/// Without a target, lists them.
extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  const char* name = std::getenv("OVERSPILL_FUZZ");
  const char* folder = std::getenv("OVERSPILL_FUZZ_DIR");
  for (const Target& target : all_targets()) {
    if (name == nullptr) std::cout << target.name << '\n';
    if (name == nullptr || target.name != name) continue;
    const fs::path root = folder != nullptr ? folder : ".";
    fs::create_directories(root / "corpus");
    for (std::size_t i = 0; i < target.seeds.size(); ++i) {
      write(root / "corpus" / ("seed-" + std::to_string(i)), target.seeds[i]);
    }
    read_input = target.read;
    input_path = root / ("input." + target.name);
    return 0;
  }
  if (name != nullptr) std::cerr << "there is no target named " << name << '\n';
  std::exit(name == nullptr ? 0 : 2);
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  write(input_path, {reinterpret_cast<const char*>(data), size});
  allowing_refusal([] { read_input(input_path); });
  return 0;
}
