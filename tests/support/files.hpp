#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace overspill::test {

/// A fresh folder that is removed with its contents.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, const std::string& content);

enum class Stored : std::uint8_t { float32, float64, uint8, int16, int64 };

struct Array {
  std::string name;
  std::vector<std::int64_t> shape;
  std::vector<double> values;
  Stored type = Stored::float32;
};

/// Writes gzipped chunks that span several samples, as h5py does for the public data sets.
void write_hdf5(const std::filesystem::path& path, const std::vector<Array>& arrays);

/// Clouds of two points and one channel, in which sample i holds `first` + i and has the label i
/// % 3.
void write_numbered_shard(const std::filesystem::path& path, int first, int count);

/// The bytes of an IDX file.
std::string idx_file(const std::vector<std::uint32_t>& shape, const std::string& values);

}  // namespace overspill::test
