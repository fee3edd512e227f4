#include "io/safetensors.hpp"

#include "io/exact_json.hpp"
#include "support/checks.hpp"
#include "support/files.hpp"

using namespace overspill::io;
using namespace overspill::test;
using namespace std::string_literals;

namespace {

std::string file_of(const std::string& header, const std::string& data) {
  std::string length(8, '\0');
  length[0] = static_cast<char>(header.size());
  return length + header + data;
}

std::string pair_of(const std::string& type, const std::string& data) {
  return file_of(R"({"w":{"dtype":")" + type + R"(","shape":[2],"data_offsets":[0,)" +
                     std::to_string(data.size()) + "]}}",
                 data);
}

Floats read_pair(const std::string& bytes) {
  const Scratch scratch;
  write_file(scratch / "w.safetensors", bytes);
  Floats values(2);
  SafetensorsReader(scratch / "w.safetensors").read_floats("w", values);
  return values;
}

}  // namespace

TEST_CASE("safetensors of every float type are read") {
  CHECK(read_pair(pair_of("F32", "\0\0\xc0\x3f\0\0\0\xc0"s)) == Floats{1.5F, -2});
  CHECK(read_pair(pair_of("F16", "\0\xbe\x01\0"s)) == Floats{-1.5F, 0x1p-24F});
  CHECK(read_pair(pair_of("BF16", "\xc0\x3f\0\xc0"s)) == Floats{1.5F, -2});
  CHECK(read_pair(pair_of("F64", "\0\0\0\0\0\0\xf8\x3f\0\0\0\0\0\0\0\xc0"s)) == Floats{1.5F, -2});
}

TEST_CASE("bad safetensors are refused with the cause") {
  const std::string whole = pair_of("F32", "12345678");
  check_refused([] { read_pair("PK\x03\x04 a PyTorch archive"); }, {"w.safetensors", ".pth"});
  check_refused([&] { read_pair(whole.substr(0, 20)); }, {"cut short"});
  check_refused([&] { read_pair(whole.substr(0, whole.size() - 1)); }, {"cut short", "'w'"});
  check_refused([] { read_pair(file_of(R"({"w":3})", "")); }, {"header is damaged"});
  check_refused([] { read_pair(pair_of("F32", "1234")); }, {"4 bytes"});
  check_refused([] { read_pair(pair_of("I32", "12345678")); }, {"I32"});
}

TEST_CASE("a save that fails leaves the earlier file whole, and nothing else") {
  const Scratch scratch;
  const Floats values{1, 2};
  const TensorSource good{
      "w", {2}, StoredType::float32, [&] { return std::as_bytes(std::span(values)); }};
  write_safetensors(scratch / "w", {good});
  const std::string before = read_file(scratch / "w");
  CHECK(read_pair(before) == values);

  const TensorSource failing{"x", {2}, StoredType::float32, []() -> std::span<const std::byte> {
                               throw std::runtime_error("lost");
                             }};
  CHECK_THROWS_AS(write_safetensors(scratch / "w", {good, failing}), std::runtime_error);
  CHECK(read_file(scratch / "w") == before);
  CHECK(std::distance(std::filesystem::directory_iterator(scratch.path()), {}) == 1);
}

TEST_CASE("no flipped bit in a file of ours gives other content") {
  const Scratch scratch;
  const Floats values{1, 2};
  const auto bytes = [&] { return std::as_bytes(std::span(values)); };
  write_safetensors(
      scratch / "w",
      {{"w", {2}, StoredType::float32, bytes}, {"v", {1, 2}, StoredType::float32, bytes}},
      {{"note", "caf\xe9"}});
  const std::string whole = read_file(scratch / "w");
  const SafetensorsReader sound(scratch / "w");
  CHECK(sound.has_checksum());
  std::size_t harmless = 0;
  for (std::size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    std::string damaged = whole;
    damaged[bit / 8] ^= static_cast<char>(1 << bit % 8);
    std::filesystem::remove(scratch / "w");
    write_file(scratch / "w", damaged);
    try {
      SafetensorsReader file(scratch / "w");
      Floats read(2);
      file.read_floats("w", read);
      CHECK(read == values);
      CHECK(file.shapes() == sound.shapes());
      CHECK(file.metadata().at("note") == sound.metadata().at("note"));
      ++harmless;
    } catch (const std::invalid_argument& problem) {
      check_mentions(problem.what(), {scratch / "w"});
    }
  }
  CHECK(harmless < 8 * 24);  // Those in the checksum's own name, and in the header's padding.
}

TEST_CASE("checked JSON keeps any bytes, lasts through reformatting, and refuses other values") {
  const Scratch scratch;
  const Json settings{{"names", {"caf\xe9", "caf\xc3\xa9"}}, {"a/b", "\xff"}, {"lr", 0.1}};
  write_checked_json(scratch / "s", settings);
  CHECK(read_checked_json(scratch / "s") == settings);
  nlohmann::json stored = nlohmann::json::parse(read_file(scratch / "s"));
  write_file(scratch / "s", stored.dump(7) + "\r\n");
  CHECK(read_checked_json(scratch / "s")["names"] == settings["names"]);
  stored["lr"] = 0.3;
  write_file(scratch / "s", stored.dump());
  check_refused([&] { read_checked_json(scratch / "s"); }, {"checksum", "delete its \"crc32\""});
  stored.erase("crc32");
  write_file(scratch / "s", stored.dump());
  CHECK(read_checked_json(scratch / "s")["lr"] == 0.3);
}
