// Files of several kinds in one folder. Each function says in `outcome` what it guessed, and
// guesses nothing if `--include` has chosen the files.
#pragma once

#include "prepare/sources.hpp"

namespace overspill::io {

/// Whether a name has a word such as mask, label or gt.
bool names_masks(const std::string& name);

/// Keeps the files that the options' patterns select. Refuses to keep none.
void keep_included(std::vector<std::string>& files, const Preparation& options);

/// Drops each X.labels.ply that lies beside an X.ply, since it only holds that cloud's labels.
void drop_label_clouds(std::vector<std::string>& files);

/// Drops images that are other images' masks. Refuses a set that has no classes without them.
void drop_masks(std::vector<std::string>& files, const Preparation& options, PreparedData& outcome);

/// Puts the formats of one cloud or mesh, such as a.ply and a.npy, next to each other with the
/// usual one first, and marks the others as its stand-ins.
void mark_other_formats(std::vector<Source>& sources, const Preparation& options);

/// Warns of files that are named as copies of others are, such as a_small.jpg beside a.jpg.
void warn_of_copies(const std::vector<Source>& sources, const Preparation& options,
                    PreparedData& outcome);

}  // namespace overspill::io
