#pragma once

#include <array>
#include <vector>

#include "graph/graph.h"

namespace lazuli {

/// What elementwise lowerings are made of. Every value is a float32; a bool is 0 or 1.
enum class Primitive : uint8_t {
  kLoad,      ///< `source` says which operand of the node, or which load of the loop
  kFloat,     ///< the number `source`, which holds a double
  kInteger,   ///< the number `source`, which holds an int64
  kConstant,  ///< `source` is its bits
  kNegate,
  kAbs,
  kSqrt,
  kRsqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kTanh,
  kErf,
  kNot,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMaximum,
  kMinimum,
  kEqual,
  kNotEqual,
  kLess,
  kLessOrEqual,
  kSelect,
  kMultiplyAdd,  ///< rounded once, on a CPU that can
};

/// A primitive applied to earlier terms.
struct Term {
  Primitive primitive = Primitive::kConstant;
  std::array<int32_t, 3> operands{kNone, kNone, kNone};
  int32_t source = 0;

  auto operator<=>(const Term&) const = default;
};

/// Elementwise ops, and sums of their results, over one index space. It runs block by block, so
/// that what is between the ops stays in the L1 cache.
struct Loop {
  /// The elements of a value, by index. They start at the number `offset`, if any, plus `shift`.
  struct Access {
    ValueId value = kNone;
    NumberId offset = kNone;
    int64_t shift = 0;
    DType dtype = DType::kF32;
    Shape strides;
    /// If they are not empty, a load gives `padding` unless each index is in [low, high).
    Shape low, high;
    int32_t padding = 0;  ///< the bits of a float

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
  };

  Shape sizes;
  std::vector<Access> loads;
  std::vector<Term> terms;
  std::vector<Store> stores;
};

}  // namespace lazuli
