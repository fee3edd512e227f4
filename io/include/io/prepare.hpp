// Raw files to data sets. Bad input throws std::invalid_argument.
#pragma once

#include "overspill/prepare.hpp"

namespace overspill::io {

/// All the arguments of `prepare`, but for the kind of data.
struct Preparation : PrepareOptions {
  std::filesystem::path source;
  std::filesystem::path out;
};

// `out` appears only when it is complete, and is the same at any count of threads.
PreparedData prepare_images(const Preparation& options);
PreparedData prepare_volumes(const Preparation& options);
PreparedData prepare_shapes(const Preparation& options);
PreparedData prepare_scenes(const Preparation& options);

}  // namespace overspill::io
