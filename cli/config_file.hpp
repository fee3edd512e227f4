#pragma once

#include "arguments.hpp"

namespace overspill::cli {

/// A command's flags, and whether each can stand without a value.
using KnownFlags = std::map<std::string, bool>;

/// If `words` name a `--config` file, inserts its flags after the `command_words` that name the
/// command, so that the others override them. Throws std::invalid_argument, naming the file and
/// line.
void add_config_flags(std::vector<std::string>& words, std::size_t command_words,
                      const KnownFlags& known);

}  // namespace overspill::cli
