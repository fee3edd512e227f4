#pragma once

#include <array>
#include <fstream>

#include "files.hpp"
#include "hdf5.hpp"
#include "io/data_set.hpp"
#include "prepare/class_table.hpp"

namespace overspill::io {

/// One sample's row of one of a shard's data sets.
struct Row {
  enum class Type : std::uint8_t { uint8, int32, float32, float64 };

  const char* name;
  Type type;
  Shape shape;
  const void* values;
};

/// Streams samples into the shards of a folder that takes its name only in `finish`. It holds one
/// sample at a time. Labels wait in a file, until the classes are known.
class SetWriter {
 public:
  /// Refuses an `out` that holds anything, unless that is a data set and may be overwritten.
  SetWriter(const Preparation& options, std::string shard_prefix);

  /// All samples of a split have the same rows, starting with `data`. `codes` are the ClassTable's.
  void add(bool is_test, const std::string& source, const std::vector<Row>& rows,
           const std::vector<std::int32_t>& codes);

  [[nodiscard]] std::int64_t size(bool is_test) const { return splits_[is_test ? 1 : 0].samples; }
  /// Also writes the lists that S3DIS scripts read, with each sample's source as its room.
  void list_rooms() { lists_rooms_ = true; }
  /// `label_shape` is one sample's. `scaling` is stored unless it is empty.
  void finish(const ClassTable& table, const Shape& label_shape, const Scaling& scaling,
              PreparedData& outcome);

 private:
  struct Part {
    std::string name;
    std::vector<std::string> shards;
    std::vector<std::int64_t> shard_samples;
    std::int64_t samples = 0;
    std::size_t shard_bytes = 0;
    std::optional<hdf5::Writer> shard;
    std::fstream codes;
    std::ofstream sources;
  };

  void close_shard(Part& part);
  void add_labels(Part& part, const ClassTable::Final& classes, const Shape& label_shape,
                  const Scaling& scaling);
  [[nodiscard]] std::filesystem::path sources_path(const Part& part) const;
  void require_written(const std::ios& stream) const;

  const Preparation& options_;
  std::string shard_prefix_;
  Staged staged_;
  std::array<Part, 2> splits_{Part{"train"}, Part{"test"}};
  bool lists_rooms_ = false;
  bool has_void_ = false;
};

}  // namespace overspill::io
