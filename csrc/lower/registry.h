#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "ir/builder.h"

namespace lazuli::lower {

class Op;

/// What a lowering returns: one tensor per tensor that the op returns, with lists flattened, and an
/// empty `Tensor` for those that it leaves undefined. Each is then converted to the recorded dtype,
/// and reshaped (if it has as many elements) or broadcast to the recorded shape.
struct Results {
  // NOLINTBEGIN(google-explicit-constructor): `return x;` and `return {x, y};` both work.
  Results() = default;
  Results(ir::Tensor tensor) : tensors{std::move(tensor)} {}
  Results(ir::Tensors list) : tensors(std::move(list)) {}
  Results(std::initializer_list<ir::Tensor> list) : tensors(list) {}
  // NOLINTEND(google-explicit-constructor)

  ir::Tensors tensors;
};

/// What the planner has to know about an op. Combine them with `|`.
enum Traits : uint8_t {
  /// Elementwise work or plain data movement, which gains from being fused with its neighbours.
  kFusible = 0,
  /// On the CPU, ATen's kernel beats XLA's: products, convolutions, norms, reductions, indexing.
  kLibrary = 1,
  /// Its data can make it raise, so its lowering calls `Op::require`.
  kMayFail = 2,
  /// The same, but only if its result is an integer: a division by zero.
  kMayFailOnIntegers = 4,
};

struct Lowering {
  Results (*function)(Op&);
  unsigned traits = kFusible;
};

/// The lowering of `add`, `add_` and all their overloads is found under `add`; null if none.
const Lowering* find_lowering(std::string_view op_name);
std::vector<std::string> lowered_names();

struct Registration {
  Registration(std::string_view name, Results (*function)(Op&), unsigned traits = kFusible);
};

/// Defines and registers the lowering of all overloads of an op, in-place and `out=` included:
///
///     LOWER(hardsigmoid) { return clamp(op.operand("self") + 3, 0, 6) / 6; }
///     LOWER(mm, kLibrary) { ... }
#define LOWER(name, ...)                                                              \
  Results lower_##name(Op& op);                                                       \
  const Registration register_##name(#name, lower_##name __VA_OPT__(, ) __VA_ARGS__); \
  Results lower_##name([[maybe_unused]] Op& op)

}  // namespace lazuli::lower
