#pragma once

#include "prepare/sources.hpp"

namespace overspill::io {

/// For images that have masks or keep their size. `sources` have their splits, and any masks as
/// `files`.
void write_whole_images(const std::vector<Source>& sources, const Preparation& options,
                        PreparedData& outcome);

}  // namespace overspill::io
