#pragma once

#include <cstdint>

/// The counter-based generator behind every draw. It is written once for two kinds of word, C++
/// integers and StableHLO tensors, so that kernels and compiled code give the same bits.
namespace lazuli {

/// A bijection of 32-bit words in which each input bit affects all output bits. It has no 64-bit
/// product, so it vectorizes. The constants are from Chris Wellons's hash-prospector.
template <class Word>
constexpr Word avalanche(Word x) {
  x = (x ^ (x >> 16U)) * 0x21f0aaadU;
  x = (x ^ (x >> 15U)) * 0x735a2d97U;
  return x ^ (x >> 15U);
}

/// Word number `index` of the stream that the two halves of a key select.
template <class Word>
constexpr Word random_word(const Word& key_low, const Word& key_high, const Word& index) {
  return avalanche(avalanche(index + key_low) ^ key_high);
}

/// The key of another stream, for a draw that needs more than one word per element.
template <class Key>
constexpr Key next_stream(const Key& key) {
  return key * 0x5851f42d4c957f2dU + 1U;
}

/// The key that an iteration of a loop uses in place of the one that its body was recorded with.
template <class Key>
constexpr Key key_of_iteration(const Key& key, const Key& iteration) {
  return next_stream(key) + iteration * 0x9e3779b97f4a7c15U;
}

}  // namespace lazuli
