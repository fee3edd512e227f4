#pragma once

#include <string>

namespace overspill {

/// A JSON object about what this machine can do and what is wrong with it, as docs/commands.md
/// describes. `device` is as in TrainerOptions, and "auto" covers every card. It takes some
/// seconds.
std::string diagnose(const std::string& device = "auto");

}  // namespace overspill
