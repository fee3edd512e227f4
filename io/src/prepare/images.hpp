// Writing sets of images, from a file each or from MNIST's IDX files.
#pragma once

#include "prepare/sources.hpp"

namespace overspill::io {

/// `sources` have their splits, and as `files` their frames or their mask. Without a size in
/// `options`, they keep their own.
void write_images(std::vector<Source> sources, const Preparation& options, PreparedData& outcome);

/// By names such as train-images-idx3-ubyte.gz and t10k-labels.idx1-ubyte.
bool is_idx_file(const std::filesystem::path& path);

PreparedData prepare_idx_images(const Preparation& options, const std::vector<std::string>& files);

}  // namespace overspill::io
