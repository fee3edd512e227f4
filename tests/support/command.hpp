#pragma once

#include <sys/wait.h>

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <sstream>

#include "support/checks.hpp"
#include "support/files.hpp"

namespace overspill::test {

struct Finished {
  int status = 0;
  std::string out;
  std::string err;

  void check(int expected, std::initializer_list<std::string> phrases) const {
    CHECK_MESSAGE(status == expected, err);
    check_mentions(err, phrases);
  }

  /// Fails unless the command succeeded and stdout is exactly one JSON value.
  [[nodiscard]] nlohmann::json json() const {
    REQUIRE_MESSAGE(status == 0, err);
    return nlohmann::json::parse(out);
  }
};

/// Runs a shell line in `folder`, with the programs that lie beside the tests first on the path.
inline Finished shell(const Scratch& folder, const std::string& line) {
  const Scratch logs;
  const std::string programs = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const std::string script = "cd '" + folder.path().string() + "' && export PATH='" + programs +
                             "':\"$PATH\" XDG_CACHE_HOME=\"$PWD/cache\" && { " + line + "; } >'" +
                             (logs / "out").string() + "' 2>'" + (logs / "err").string() + "'";
  const int status = std::system(script.c_str());
  return {WEXITSTATUS(status), read_file(logs / "out"), read_file(logs / "err")};
}

/// Writes 14 training and 5 test clouds, each point labelled by its side of x = 0.
inline void write_clouds(const std::filesystem::path& data, std::int64_t points = 12,
                         unsigned seed = 0) {
  for (const std::int64_t count : {14, 5}) {
    const Floats values = random_floats(count * points * 3, seed + count);
    Array label{"label", {count, points}, {}, Stored::int16};
    for (std::int64_t i = 0; i < count * points; ++i)
      label.values.push_back(values[3 * i] > 0 ? 1 : 0);
    write_hdf5(data / (count == 5 ? "test.h5" : "train.h5"),
               {{"data", {count, points, 3}, {values.begin(), values.end()}}, label});
  }
}

inline std::vector<nlohmann::json> read_json_lines(const std::filesystem::path& path) {
  std::vector<nlohmann::json> lines;
  std::istringstream text(read_file(path));
  for (std::string line; std::getline(text, line);) lines.push_back(nlohmann::json::parse(line));
  return lines;
}

/// Prepares `folder`/data: 33 training and 9 test images, bright on the left or on the right.
inline void prepare_stripes(const Scratch& folder) {
  for (const std::uint32_t count : {33, 9}) {
    std::string pixels;
    std::string labels;
    for (std::uint32_t i = 0; i < count; ++i) {
      labels += static_cast<char>(i % 2);
      for (std::uint32_t p = 0; p < 64; ++p) {
        pixels += static_cast<char>((p % 8 / 4 == i % 2 ? 200 : 0) + (i * 7 + p * p) % 50);
      }
    }
    const std::string prefix = count == 9 ? "raw/t10k" : "raw/train";
    write_file(folder / (prefix + "-images-idx3-ubyte"), idx_file({count, 8, 8}, pixels));
    write_file(folder / (prefix + "-labels-idx1-ubyte"), idx_file({count}, labels));
  }
  CHECK(shell(folder, "overspill prepare images raw --out data --json").json()["samples"]["test"] ==
        9);
}

}  // namespace overspill::test
