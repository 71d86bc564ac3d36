#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace lazuli {

/// A running 128-bit hash, wide enough to stand for the identity of what was added to it.
class Hash {
 public:
  void add(uint64_t word) {
    low_ = fold(low_ ^ word, 0x9e3779b97f4a7c15) + high_;
    high_ = fold(high_ + word, 0xd1b54a32d192ed03) ^ low_;
  }
  void add(const Hash& other) {
    add(other.low_);
    add(other.high_);
  }
  void add(std::span<const int64_t> words) {
    add(words.size());
    for (const int64_t word : words) add(word);
  }
  void add(std::string_view text) {
    add(text.size());
    for (const char c : text) add(static_cast<unsigned char>(c));
  }

  uint64_t low() const { return low_; }
  uint64_t high() const { return high_; }
  bool operator==(const Hash&) const = default;

  struct Hasher {
    size_t operator()(const Hash& hash) const { return hash.low_; }
  };

 private:
  static uint64_t fold(uint64_t a, uint64_t b) {
    const auto product = static_cast<unsigned __int128>(a) * b;
    return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
  }

  uint64_t low_ = 0x243f6a8885a308d3;
  uint64_t high_ = 0x13198a2e03707344;
};

}  // namespace lazuli
