#include "pjrt/protobuf.h"

#include "support/error.h"

namespace lazuli::pjrt::protobuf {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2 };

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::string_view take(std::string_view& rest, uint64_t count) {
  if (count > rest.size()) fail("The PJRT plugin gave a malformed message.");
  const std::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

uint64_t take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(take(rest, 1)[0]);
    value |= static_cast<uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80) break;
  }
  return value;
}

std::string_view take_payload(std::string_view& rest, uint64_t wire_type) {
  if (wire_type == kBytes) return take(rest, take_varint(rest));
  if (wire_type != kVarint) return take(rest, wire_type == kFixed64 ? 8 : 4);
  const std::string_view start = rest;
  take_varint(rest);
  return start.substr(0, start.size() - rest.size());
}

}  // namespace

std::string integer_field(uint64_t number, uint64_t value) {
  return varint(number << 3 | kVarint) + varint(value);
}

std::string bytes_field(uint64_t number, const std::string& bytes) {
  return varint(number << 3 | kBytes) + varint(bytes.size()) + bytes;
}

std::vector<std::string_view> read_bytes(std::string_view message, uint64_t number) {
  std::vector<std::string_view> found;
  while (!message.empty()) {
    const uint64_t tag = take_varint(message);
    const std::string_view payload = take_payload(message, tag & 7);
    if (tag >> 3 == number) found.push_back(payload);
  }
  return found;
}

std::vector<int64_t> read_integers(std::string_view message, uint64_t number) {
  std::vector<int64_t> found;
  for (std::string_view packed : read_bytes(message, number)) {
    while (!packed.empty()) found.push_back(static_cast<int64_t>(take_varint(packed)));
  }
  return found;
}

int64_t read_integer(std::string_view message, uint64_t number) {
  const std::vector<int64_t> found = read_integers(message, number);
  return found.empty() ? 0 : found.back();
}

std::string_view read_string(std::string_view message, uint64_t number) {
  const std::vector<std::string_view> found = read_bytes(message, number);
  return found.empty() ? std::string_view() : found.back();
}

}  // namespace lazuli::pjrt::protobuf
