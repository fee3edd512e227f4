#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace overspill::io {

struct Line {
  std::size_t number = 0;  ///< From 1.
  std::string text;        ///< UTF-8, unless the file was in a legacy 8-bit encoding.
};

/// Converts the `bytes` of the file at `path` to UTF-8 if they are UTF-16 or UTF-32.
void decode_wide_text(const std::filesystem::path& path, std::string& bytes);

/// A file of at most 64 MiB, converted to UTF-8 if it is UTF-16. Throws std::invalid_argument.
std::string read_text(const std::filesystem::path& path);

/// The CRC-32 of a whole file, in hexadecimal.
std::string checksum_of(const std::filesystem::path& path);

/// Atomically: a reader sees the old text or the new.
void replace_text(const std::filesystem::path& path, const std::string& text);

/// The entries of a file that has one a line, however an editor or a spreadsheet saved it: with any
/// line end, a byte-order mark, UTF-16, quotes, padding, blank lines or `#` comments.
std::vector<Line> read_entries(const std::filesystem::path& path);

/// `text` as one line, which `read_entries` takes for neither a blank nor a comment.
std::string as_entry(std::string text);

void write_entries(const std::filesystem::path& path, const std::vector<std::string>& entries);

}  // namespace overspill::io
