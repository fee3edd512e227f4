#pragma once

#include "io/data_set.hpp"

namespace overspill::io {

/// Matches the `stored` class names, which may be none, to those of the options, and settles which
/// label is ignored. Adds to `notes` which class that is. Refuses a class that the model lacks.
Labelling choose_labelling(const std::filesystem::path& path,
                           const std::vector<std::string>& stored, const OpenOptions& options,
                           std::vector<std::string>& notes);

}  // namespace overspill::io
