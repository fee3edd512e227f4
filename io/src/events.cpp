// A record is a length, a protocol buffer of type tensorflow.Event, and a masked CRC-32C of each.
// The few fields that scalars need do not repay a dependency on protobuf.
#include "io/events.hpp"

#include <bit>
#include <chrono>

namespace overspill::io {
namespace {

template <class Value>
std::string raw(Value value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string masked_crc(const std::string& bytes) {
  std::uint32_t crc = ~0U;
  for (const unsigned char byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1U ^ (crc & 1U) * 0x82f63b78U;
  }
  return raw(std::rotr(~crc, 15) + 0xa282ead8U);
}

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
  return bytes + static_cast<char>(value);
}

// A field starts with its number and its wire type.
std::string whole_field(unsigned number, std::uint64_t value) {
  return varint(number << 3U) + varint(value);
}
std::string double_field(unsigned number, double value) {
  return varint(number << 3U | 1U) + raw(value);
}
std::string bytes_field(unsigned number, const std::string& bytes) {
  return varint(number << 3U | 2U) + varint(bytes.size()) + bytes;
}
std::string float_field(unsigned number, float value) {
  return varint(number << 3U | 5U) + raw(value);
}

std::string event_record(std::int64_t step, const std::string& content) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const std::string event = double_field(1, now.count()) + whole_field(2, step) + content;
  const std::string length = raw(std::uint64_t{event.size()});
  return length + masked_crc(length) + event + masked_crc(event);
}

}  // namespace

std::string opening_events(std::int64_t step) {
  constexpr unsigned kFileVersion = 3;
  constexpr unsigned kSessionLog = 7;
  constexpr unsigned kStart = 1;
  return event_record(0, bytes_field(kFileVersion, "brain.Event:2")) +
         event_record(step, bytes_field(kSessionLog, whole_field(1, kStart)));
}

std::string scalar_event(std::int64_t step,
                         const std::vector<std::pair<std::string, double>>& values) {
  constexpr unsigned kSummary = 5;
  std::string summary;
  for (const auto& [tag, value] : values)
    summary += bytes_field(1, bytes_field(1, tag) + float_field(2, static_cast<float>(value)));
  return event_record(step, bytes_field(kSummary, summary));
}

}  // namespace overspill::io
