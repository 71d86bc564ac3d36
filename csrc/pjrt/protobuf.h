#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

/// As much of Protocol Buffers' wire format as XLA's few messages need.
namespace lazuli::pjrt::protobuf {

std::string integer_field(uint64_t number, uint64_t value);
std::string bytes_field(uint64_t number, const std::string& bytes);

/// Every occurrence of a field. These raise if the message is malformed.
std::vector<std::string_view> read_bytes(std::string_view message, uint64_t number);
std::vector<int64_t> read_integers(std::string_view message, uint64_t number);
/// A field that occurs once at most, and is 0 or empty if it does not.
int64_t read_integer(std::string_view message, uint64_t number);
std::string_view read_string(std::string_view message, uint64_t number);

}  // namespace lazuli::pjrt::protobuf
