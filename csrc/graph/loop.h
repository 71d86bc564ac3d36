#pragma once

#include <array>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace lazuli {

/// What loops are made of. A term is a float32, a float64 or an int64; a bool is 0 or 1 in any.
enum class Primitive : uint8_t {
  kLoad,      ///< `source` says which read of the formula, or which load of the loop
  kNumber,    ///< the bits of the number `source`
  kConstant,  ///< `source` is the bits of a double, or an int64
  kConvert,   ///< `source` is 1 if the operand is a bool
  kWrap,      ///< what is left of an int64 or a float32 in the narrower `DType` that `source` is
  kNegate,
  kAbs,
  kSqrt,
  kRsqrt,
  kFloor,
  kCeil,
  kRoundToEven,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kTanh,
  kErf,
  kErfc,
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kAtan2,
  kPower,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kRemainder,
  kMaximum,
  kMinimum,
  kAnd,
  kOr,
  kXor,
  kShiftLeft,
  kShiftRight,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kSelect,
  kMultiplyAdd,  ///< rounded once, on a CPU that can
  // These have one value for each row of the loop.
  kRowSum,
  kRowMaximum,
  kRowMinimum,
};

constexpr bool reduces(Primitive primitive) { return primitive >= Primitive::kRowSum; }

/// The type of the term that an element becomes; nothing if loops cannot hold it.
constexpr std::optional<DType> term_type(DType element) {
  if (math_type(element) == DType::kF32 || element == DType::kBool) return DType::kF32;
  if (element == DType::kF64) return DType::kF64;
  if (is_signed_integer(element) || element == DType::kU8) return DType::kI64;
  return std::nullopt;
}

/// A primitive applied to earlier terms. Unless it converts, they have its dtype.
struct Term {
  Primitive primitive = Primitive::kConstant;
  DType dtype = DType::kF32;
  std::array<int32_t, 3> operands{kNone, kNone, kNone};
  int64_t source = 0;

  auto operator<=>(const Term&) const = default;
};

/// Elementwise ops and reductions over one index space. It runs block by block, so that what is
/// between the ops stays in the cache.
struct Loop {
  /// The elements of a value, by index. They start at the number `offset`, if any, plus `shift`.
  /// A load of no value gives the positions themselves.
  struct Access {
    ValueId value = kNone;
    NumberId offset = kNone;
    int64_t shift = 0;
    DType dtype = DType::kF32;
    Shape strides;
    /// If they are not empty, a load gives `padding` unless each index is in [low, high).
    Shape low, high;
    int64_t padding = 0;  ///< as the `source` of a constant

    bool operator==(const Access&) const = default;
  };

  struct Store {
    Access to;
    int32_t term = kNone;
    /// The value whose other elements `to.value` keeps.
    ValueId base = kNone;
    /// A value that the loop reads exactly where it writes, so that the two may share memory.
    ValueId donor = kNone;
    /// Unless it is 0, the term is summed along the dimensions of stride 0 and divided by this.
    int64_t divisor = 0;
    /// It takes the term once for each row, rather than for each element.
    bool is_per_row = false;
  };

  Shape sizes;
  /// So many consecutive indices are a row. A loop that reduces no rows has 1.
  int64_t row = 1;
  std::vector<Access> loads;
  std::vector<Term> terms;
  std::vector<Store> stores;
  /// It may be run on any part of its indices, as a product finishes them. See `kernels::Tile`.
  bool is_epilogue = false;
};

}  // namespace lazuli
