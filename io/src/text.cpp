#include "io/text.hpp"

#include <iconv.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <string_view>
#include <system_error>

#include "checksum.hpp"
#include "files.hpp"

namespace overspill::io {
namespace {

using namespace std::string_view_literals;

constexpr std::uintmax_t kLargestFile = std::uintmax_t{64} << 20U;

/// Null for UTF-8 and the 8-bit encodings. Without a mark, the zeros among ASCII letters tell.
const char* wide_encoding(std::string_view text) {
  if (text.starts_with("\xFF\xFE\0\0"sv) || text.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) return "UTF-16";
  if (text.size() < 4) return nullptr;
  if (text[0] != 0 && text[1] == 0 && text[2] != 0 && text[3] == 0) return "UTF-16LE";
  if (text[0] == 0 && text[1] != 0 && text[2] == 0 && text[3] != 0) return "UTF-16BE";
  return nullptr;
}

std::string_view trimmed(std::string_view text) {
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    // A no-break space, a byte-order mark, DOS's end of file, and what spreadsheets add.
    for (const std::string_view padding :
         {" ", "\t", "\xC2\xA0", "\xEF\xBB\xBF", "\x1A", ",", ";"}) {
      if (text.starts_with(padding)) text.remove_prefix(padding.size());
      if (text.ends_with(padding)) text.remove_suffix(padding.size());
    }
  }
  const bool quoted = text.size() >= 2 && text.front() == '"' && text.back() == '"';
  return quoted ? text.substr(1, text.size() - 2) : text;
}

}  // namespace

void decode_wide_text(const std::filesystem::path& path, std::string& bytes) {
  const char* encoding = wide_encoding(bytes);
  if (encoding == nullptr) return;
  iconv_t opened = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(opened) == -1) {
    refuse(path, std::string("it is ") + encoding + "; save it as UTF-8");
  }
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string text(bytes.size() / 2 * 3, '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = text.size();
  iconv(converter.get(), &in, &in_left, &out, &out_left);
  if (in_left > 0)
    refuse(path, std::string("it starts as ") + encoding + " text, but does not go on so");
  text.resize(text.size() - out_left);
  bytes = std::move(text);
}

std::string read_text(const std::filesystem::path& path) {
  require_file(path);
  if (std::filesystem::file_size(path) > kLargestFile) {
    refuse(path, "it is not HDF5, and is past the limit of 64 MiB for text");
  }
  std::string text = first_bytes(path, std::filesystem::file_size(path));
  decode_wide_text(path, text);
  if (text.find('\0') != std::string::npos) refuse(path, "this is binary data, not text");
  return text;
}

std::string checksum_of(const std::filesystem::path& path) {
  std::error_code failure;
  const std::uintmax_t bytes = std::filesystem::file_size(path, failure);
  if (failure) refuse(path, failure.message());
  Checksum sum;
  sum.add_from_file(path, 0, bytes);
  return sum.digits();
}

void replace_text(const std::filesystem::path& path, const std::string& text) {
  Staged staged(path);
  std::ofstream file(staged.path(), std::ios::binary);
  file << text;
  file.close();
  if (!file)
    throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
  staged.commit();
}

std::vector<Line> read_entries(const std::filesystem::path& path) {
  const std::string text = read_text(path);
  std::vector<Line> lines;
  for (std::size_t begin = 0, number = 1; begin < text.size(); ++number) {
    const std::size_t end = std::min(text.find_first_of("\r\n", begin), text.size());
    const std::string_view line = std::string_view(text).substr(begin, end - begin);
    const std::string_view entry = trimmed(line);
    if (!entry.empty() && (!entry.starts_with('#') || line.starts_with('"')))
      lines.push_back({number, std::string(entry)});
    begin = end + (text.compare(end, 2, "\r\n") == 0 ? 2 : 1);
  }
  return lines;
}

std::string as_entry(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return letter < ' '; }, ' ');
  if (trimmed(text).empty()) return "_";
  return text.starts_with('#') ? '"' + text + '"' : text;
}

void write_entries(const std::filesystem::path& path, const std::vector<std::string>& entries) {
  std::string text;
  for (const std::string& entry : entries) text += as_entry(entry) + '\n';
  replace_text(path, text);
}

}  // namespace overspill::io
