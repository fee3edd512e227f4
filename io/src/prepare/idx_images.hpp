#pragma once

#include "io/prepare.hpp"

namespace overspill::io {

/// By names such as train-images-idx3-ubyte.gz and t10k-labels.idx1-ubyte.
bool is_idx_file(const std::filesystem::path& path);

PreparedData prepare_idx_images(const Preparation& options, const std::vector<std::string>& files);

}  // namespace overspill::io
