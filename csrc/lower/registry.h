#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/call.h"
#include "ir/builder.h"
#include "lower/sizes.h"

/// All that Lazuli knows of an op, declared in its family's file in `ops/`. Other folders look it
/// up.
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

/// Combine them with `|`. An op with none is elementwise work or plain data movement, which gains
/// from being fused with its neighbours.
enum Trait : uint32_t {
  /// On the CPU, a kernel beats XLA: products, convolutions, norms, reductions, indexing.
  kLibrary = 1 << 0,
  /// Its data can make it raise, so its lowering calls `Op::require`.
  kMayFail = 1 << 1,
  /// The same, but only if its result is an integer: a division by zero.
  kMayFailOnIntegers = 1 << 2,
  /// It only compares sizes with each other, so a probe in miniature predicts a large call. A
  /// pointwise op has this anyway.
  kMiniature = 1 << 3,
  /// Its result's sizes follow from its numbers.
  kSizedByNumbers = 1 << 4,
  /// It writes all of `self`, and reads none of it.
  kFillsSelf = 1 << 5,
  /// It writes its running statistics, though its schema does not say so.
  kKeepsStatistics = 1 << 6,
  /// ATen runs it as fast or faster on channels-last images, if all of its images are.
  kChannelsLast = 1 << 7,
  /// The same, also for those of one or three dimensions.
  kChannelsLastNd = 1 << 8,
  /// On a weight, it is a sure sign of a forward pass.
  kLayer = 1 << 9,
  /// It stores values at indices, so with a mask and one value it is a `masked_fill`.
  kAssigns = 1 << 10,
  /// It returns scratch memory too, where a NaN means nothing.
  kReturnsWorkspace = 1 << 11,
  /// It is a sum or a mean, which reads its operand equally well in any order.
  kSums = 1 << 12,
  /// Though it is `kLibrary`, a loop may take it: it is elementwise work around reductions.
  kReduces = 1 << 13,
  kConcatenates = 1 << 14,
  /// It is pointwise, though PyTorch does not tag it so.
  kPointwise = 1 << 15,
  /// Its lowering is right for complex tensors too. Any other leaves them to ATen.
  kComplex = 1 << 16,
};

/// The values that an op accepts in one of its operands.
struct IndexBound {
  int64_t operand;
  int64_t begin, end;
  std::optional<int64_t> ignored;
};

struct Definition {
  Results (*lowering)(Op&) = nullptr;
  unsigned traits = 0;
  /// For the cost model: its arithmetic, and its traffic if it touches only part of its operands.
  double (*multiply_adds)(const Call&) = nullptr;
  int64_t (*bytes_moved)(const Call&) = nullptr;
  /// The sizes that a miniature must keep, because the op divides one by another.
  Shape (*sizes_in_ratio)(const Call&) = nullptr;
  /// The size rule of an op that does arithmetic on sizes. See `sizes.h`.
  std::optional<Growth> (*shrink)(Call&) = nullptr;
  /// Empty unless bad indices are the only way for the call to fail.
  std::vector<IndexBound> (*index_bounds)(const Call&) = nullptr;

  bool is(unsigned any_of_traits) const { return (traits & any_of_traits) != 0; }
};

/// That of `add`, `add_` and all their overloads is under `add`. An unknown op has an empty one.
const Definition& definition_of(std::string_view family);
inline const Definition& definition_of(const Operator& op) { return definition_of(op.family); }
inline bool has_lowering(const Operator& op) {
  return !op.is_fused && definition_of(op).lowering != nullptr;
}
std::vector<std::string> lowered_names();

struct Registration {
  Registration(std::string_view family, const Definition& definition);
};

/// Defines the lowering of all overloads of an op, in-place and `out=` included. Its traits follow
/// its name, and then other members of its `Definition`:
///
///     LOWER(hardsigmoid) { return clamp(op.operand("self") + 3, 0, 6) / 6; }
///     LOWER(mm, kLibrary | kMiniature, .multiply_adds = product_cost) { ... }
#define LOWER(name, ...)                                                      \
  Results lower_##name(Op& op);                                               \
  const Registration register_##name(                                         \
      #name, {.lowering = lower_##name __VA_OPT__(, .traits =) __VA_ARGS__}); \
  Results lower_##name([[maybe_unused]] Op& op)

/// The same for an op that has no lowering.
#define DESCRIBE(name, ...) const Registration register_##name(#name, {.traits = __VA_ARGS__})

}  // namespace lazuli::lower
