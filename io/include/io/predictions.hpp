// What a model predicts, as files. Each appears only once it is whole.
#pragma once

#include <map>
#include <memory>

#include "io/data_set.hpp"

namespace overspill::io {

/// `logits` and `label` in one HDF5 file.
class PredictionFile {
 public:
  /// `shape` is that of one sample's logits, with the classes last.
  PredictionFile(const std::filesystem::path& path, const Shape& shape);
  ~PredictionFile();

  void append(std::span<const float> logits, std::span<const std::int32_t> labels);
  void commit();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// A folder of PLY files, coloured by label: one for each source, in which a scan's blocks are back
/// in their places.
class CloudFiles {
 public:
  struct Cloud {
    std::span<const float> values;  ///< [points, channels]
    std::span<const std::int32_t> labels;
    std::string source;  ///< Neighbours with the same one share a file. Empty if it is not known.
    Placement placement;
  };

  explicit CloudFiles(std::filesystem::path folder);

  void add(const Cloud& cloud);
  /// Writes the file that is under way.
  void flush();

 private:
  std::filesystem::path folder_;
  std::int64_t clouds_ = 0;
  std::string source_;
  std::string vertices_;
  std::map<std::string, int> names_;  ///< How often each file name has been wanted.
};

}  // namespace overspill::io
