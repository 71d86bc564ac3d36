#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace lazuli {

/// An element type, numbered as `c10::ScalarType`. Only the named ones can be lowered; the
/// others, such as 8-bit floats, pass through graphs as numbers.
enum class DType : int8_t {
  kU8 = 0,
  kI8 = 1,
  kI16 = 2,
  kI32 = 3,
  kI64 = 4,
  kF16 = 5,
  kF32 = 6,
  kF64 = 7,
  kC64 = 9,
  kC128 = 10,
  kBool = 11,
  kBF16 = 15,
  kU16 = 27,
  kU32 = 28,
  kU64 = 29,
};

/// Whether it is one of the two floats of 16 bits.
constexpr bool is_half(DType t) { return t == DType::kF16 || t == DType::kBF16; }
constexpr bool is_float(DType t) { return is_half(t) || t == DType::kF32 || t == DType::kF64; }
constexpr bool is_signed_integer(DType t) { return t >= DType::kI8 && t <= DType::kI64; }
constexpr bool is_unsigned_integer(DType t) {
  return t == DType::kU8 || (t >= DType::kU16 && t <= DType::kU64);
}
constexpr bool is_integer(DType t) { return is_signed_integer(t) || is_unsigned_integer(t); }
constexpr bool is_real(DType t) { return is_float(t) || is_integer(t) || t == DType::kBool; }
constexpr bool is_complex(DType t) { return t == DType::kC64 || t == DType::kC128; }
constexpr bool is_lowerable(DType t) { return is_real(t) || is_complex(t); }

/// The type of a complex number's two parts. A real type stays as it is.
constexpr DType part_type(DType t) {
  return t == DType::kC64 ? DType::kF32 : t == DType::kC128 ? DType::kF64 : t;
}
/// The narrowest complex type that holds a float.
constexpr DType complex_type(DType t) { return t == DType::kF64 ? DType::kC128 : DType::kC64; }

/// Bytes per element of a lowerable type.
constexpr int64_t byte_size(DType t) {
  using enum DType;
  if (t == kC128) return 16;
  if (t == kI64 || t == kU64 || t == kF64 || t == kC64) return 8;
  if (t == kI32 || t == kU32 || t == kF32) return 4;
  if (t == kI16 || t == kU16 || t == kF16 || t == kBF16) return 2;
  return 1;
}

/// The type in which PyTorch does arithmetic on `t`: float32 for the 16-bit floats.
constexpr DType math_type(DType t) { return is_half(t) ? DType::kF32 : t; }

/// The nearest value of a float type.
double rounded(double x, DType t);
/// What is left of an integer in an integer type, as after a C++ cast.
int64_t wrapped(int64_t x, DType t);

using Shape = std::vector<int64_t>;

constexpr int64_t element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

/// The type of a dense row-major array.
struct Type {
  DType dtype = DType::kF32;
  Shape shape;

  int64_t bytes() const { return element_count(shape) * byte_size(dtype); }
  bool operator==(const Type&) const = default;
};

}  // namespace lazuli
