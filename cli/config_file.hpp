#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace overspill::cli {

/// Whether a flag can stand without a value, or nothing if the command lacks it.
using FlagKind = std::function<std::optional<bool>(const std::string&)>;

/// If `words` name a `--config` file, inserts its flags after the `command_words` that name the
/// command, so that the others override them. Throws std::invalid_argument, naming the file and
/// line.
void add_config_flags(std::vector<std::string>& words, std::size_t command_words,
                      const FlagKind& kind_of);

}  // namespace overspill::cli
