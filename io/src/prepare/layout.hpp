// What folders and lists say of each source's class and split.
#pragma once

#include "prepare/sources.hpp"

namespace overspill::io {

/// Sets each source's category and split, where the folders of its name give them.
void read_folder_layout(std::vector<Source>& sources);

/// Tiny-ImageNet lists the classes of its flat validation folder, and gives its test images none.
void apply_val_annotations(const std::filesystem::path& root, std::vector<Source>& sources);

/// Gives a split to the sources that have none, if `root` holds lists of the test shapes:
/// ShapeNet's in JSON, or text files beside the class folders, such as modelnet40_test.txt.
void apply_split_lists(const std::filesystem::path& root, std::vector<Source>& sources);

}  // namespace overspill::io
