#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace lazuli::ir {

/// What the checker asks of an operation's types.
enum class Typing : uint8_t {
  kUnary,       ///< one operand, of the result's type
  kBinary,      ///< two of them
  kTernary,     ///< three of them
  kComparison,  ///< two operands of one type, and a bool of their shape
  kSelection,   ///< a bool of the result's shape, and two operands of its type
  kConversion,  ///< one operand, of the result's shape
  kMovement,    ///< the result has the dtype of the first operand
  kSource,      ///< no operand, and one result
  kOther,
};

/// An operation's kind. It is written as its name in MLIR, and a wrong name does not compile.
class Opcode {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): a name stands for its opcode.
  consteval Opcode(const char* name) {
    while (kTable.at(index_).name != name) ++index_;
  }

  std::string_view name() const { return kTable[index_].name; }
  Typing typing() const { return kTable[index_].typing; }
  auto operator<=>(const Opcode&) const = default;

 private:
  struct Entry {
    std::string_view name;
    Typing typing;
  };

  static constexpr auto kTable = [] {
    using enum Typing;
    return std::to_array<Entry>({
        // clang-format off
        {"stablehlo.abs", kUnary}, {"stablehlo.cbrt", kUnary}, {"stablehlo.ceil", kUnary},
        {"stablehlo.cosine", kUnary}, {"stablehlo.exponential", kUnary},
        {"stablehlo.exponential_minus_one", kUnary}, {"stablehlo.floor", kUnary},
        {"stablehlo.log", kUnary}, {"stablehlo.log_plus_one", kUnary}, {"stablehlo.negate", kUnary},
        {"stablehlo.not", kUnary}, {"stablehlo.optimization_barrier", kOther},
        {"stablehlo.round_nearest_even", kUnary}, {"stablehlo.rsqrt", kUnary},
        {"stablehlo.sign", kUnary}, {"stablehlo.sine", kUnary}, {"stablehlo.sqrt", kUnary},
        {"stablehlo.tan", kUnary}, {"stablehlo.tanh", kUnary},
        {"chlo.acos", kUnary}, {"chlo.acosh", kUnary}, {"chlo.asin", kUnary}, {"chlo.asinh", kUnary},
        {"chlo.atan", kUnary}, {"chlo.atanh", kUnary}, {"chlo.bessel_i1e", kUnary},
        {"chlo.cosh", kUnary}, {"chlo.digamma", kUnary}, {"chlo.erf", kUnary},
        {"chlo.erf_inv", kUnary}, {"chlo.erfc", kUnary}, {"chlo.lgamma", kUnary},
        {"chlo.sinh", kUnary},

        {"stablehlo.add", kBinary}, {"stablehlo.and", kBinary}, {"stablehlo.atan2", kBinary},
        {"stablehlo.divide", kBinary}, {"stablehlo.maximum", kBinary},
        {"stablehlo.minimum", kBinary}, {"stablehlo.multiply", kBinary}, {"stablehlo.or", kBinary},
        {"stablehlo.power", kBinary}, {"stablehlo.remainder", kBinary},
        {"stablehlo.shift_left", kBinary}, {"stablehlo.shift_right_arithmetic", kBinary},
        {"stablehlo.shift_right_logical", kBinary}, {"stablehlo.subtract", kBinary},
        {"stablehlo.xor", kBinary}, {"chlo.next_after", kBinary}, {"chlo.polygamma", kBinary},
        {"chlo.zeta", kBinary},

        {"stablehlo.compare", kComparison}, {"stablehlo.select", kSelection},
        {"stablehlo.convert", kConversion}, {"stablehlo.real", kConversion},
        {"stablehlo.imag", kConversion},
        {"stablehlo.constant", kSource}, {"stablehlo.iota", kSource},
        {"stablehlo.replica_id", kSource},

        {"stablehlo.all_gather", kMovement}, {"stablehlo.all_reduce", kMovement},
        {"stablehlo.broadcast_in_dim", kMovement}, {"stablehlo.concatenate", kMovement},
        {"stablehlo.dynamic_slice", kMovement}, {"stablehlo.dynamic_update_slice", kMovement},
        {"stablehlo.gather", kMovement}, {"stablehlo.pad", kMovement},
        {"stablehlo.reduce_scatter", kMovement},
        {"stablehlo.reshape", kMovement}, {"stablehlo.reverse", kMovement},
        {"stablehlo.scatter", kMovement}, {"stablehlo.slice", kMovement},
        {"stablehlo.transpose", kMovement},

        {"stablehlo.bitcast_convert", kOther}, {"stablehlo.convolution", kOther},
        {"stablehlo.custom_call", kOther}, {"stablehlo.dot_general", kOther},
        {"stablehlo.reduce", kOther}, {"stablehlo.reduce_window", kOther},
        {"stablehlo.sort", kOther}, {"chlo.top_k", kOther},
        {"stablehlo.complex", kOther}, {"stablehlo.fft", kOther},
        {"stablehlo.triangular_solve", kOther}, {"stablehlo.while", kOther},
        {"stablehlo.case", kOther},

        // Only in a loop's formula: an operand of its node, a number, and `a * b + c`.
        {"loop.operand", kSource}, {"loop.number", kSource}, {"loop.multiply_add", kTernary},
        // clang-format on
    });
  }();

  size_t index_ = 0;
};

}  // namespace lazuli::ir
