#include "support/files.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <fstream>
#include <iterator>

#include "io/src/hdf5.hpp"

namespace overspill::test {

namespace fs = std::filesystem;

Scratch::Scratch() {
  std::string name = fs::temp_directory_path() / "overspill-XXXXXX";
  REQUIRE(mkdtemp(name.data()) != nullptr);
  path_ = name;
}

Scratch::~Scratch() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string read_file(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void write_file(const fs::path& path, const std::string& content) {
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << content;
}

void write_hdf5(const fs::path& path, const std::vector<Array>& arrays) {
  using io::hdf5::Handle;
  const io::hdf5::Lock lock;
  fs::create_directories(path.parent_path());
  const Handle file(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT));
  const std::array types{H5T_IEEE_F32LE, H5T_IEEE_F64BE, H5T_STD_U8LE, H5T_STD_I16LE,
                         H5T_STD_I64LE};
  for (const Array& array : arrays) {
    std::vector<hsize_t> sizes(array.shape.begin(), array.shape.end());
    const auto rank = static_cast<int>(sizes.size());
    const Handle space(H5Screate_simple(rank, sizes.data(), nullptr));
    const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
    for (hsize_t& size : sizes) size = std::min<hsize_t>(size, 3);
    H5Pset_chunk(*creation, rank, sizes.data());
    H5Pset_deflate(*creation, 1);
    const Handle set(H5Dcreate2(*file, array.name.c_str(), types[static_cast<int>(array.type)],
                                *space, H5P_DEFAULT, *creation, H5P_DEFAULT));
    REQUIRE(static_cast<bool>(set));
    if (array.values.empty()) continue;
    REQUIRE(H5Dwrite(*set, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, array.values.data()) >=
            0);
  }
}

void write_numbered_shard(const fs::path& path, int first, int count) {
  Array data{"data", {count, 2, 1}};
  Array label{"label", {count, 1}, {}, Stored::uint8};
  for (int i = first; i < first + count; ++i) {
    data.values.insert(data.values.end(), 2, i);
    label.values.push_back(i % 3);
  }
  write_hdf5(path, {data, label});
}

std::string idx_file(const std::vector<std::uint32_t>& shape, const std::string& values) {
  std::string bytes{0, 0, 8, static_cast<char>(shape.size())};
  for (const std::uint32_t size : shape) {
    for (int shift = 24; shift >= 0; shift -= 8) bytes += static_cast<char>(size >> shift);
  }
  return bytes + values;
}

}  // namespace overspill::test
