#pragma once

#include <functional>
#include <optional>

#include "graph/loop.h"
#include "graph/machine.h"

/// Kernels of our own, for the work on which neither ATen nor XLA comes near the machine's
/// limit. They know nothing of torch, and run on ATen's threads.
namespace lazuli::kernels {

/// Some finished elements of a contiguous result: `rows` runs of `width`, which are `pitch` apart.
struct Tile {
  int64_t first, rows, width, pitch;
};

struct Arguments {
  /// The first element of each operand and then each output of a call, or of each load and then
  /// each store of a loop.
  void* const* tensors;
  /// A call's own numbers, or for a loop all of the graph's.
  const int64_t* numbers;
  /// For a kernel that `takes_epilogue`: what to call once on each part of its result, if anything.
  const std::function<void(const Tile&)>* epilogue = nullptr;
  /// For a loop that is such an epilogue: the indices to run on this thread, in place of all.
  const Tile* tile = nullptr;
  /// Whether the weights lie as the kernel's `Packing` says.
  bool is_packed = false;
};

/// Thrown by a kernel that has met data on which it might differ from eager: an overflow or a NaN
/// that it would spread, or a tie. ATen then repeats the call, so the kernel must have written only
/// its results, and be one that nothing is folded into.
struct Declined : std::exception {};

using Kernel = std::function<void(const Arguments&)>;

/// The elements of one tensor, into another of the same sizes. Its tensors are those two. They are
/// floats of at most 32 bits, and if their dtypes differ, one of them is float32.
struct Copy {
  Layout from, to;

  bool operator==(const Copy&) const = default;
};

/// A copy that is made of a call's weights at each run, unless it is kept. Both give the same bits.
struct Packing : Copy {
  int operand = 0;

  bool is_lossless() const { return from.dtype == to.dtype; }
};

inline bool takes_epilogue(const Call& call) {
  const std::string& family = call.op->family;
  if (family == "bmm" || family == "baddbmm") return call.outputs[0].layout.dtype == DType::kF32;
  return (family == "mm" || family == "addmm" || family == "quantized_linear") &&
         math_type(call.outputs[0].layout.dtype) == DType::kF32;
}

/// Empty if no kernel covers the call. Its arguments are valid: ATen has accepted their like.
Kernel prepare(const Call& call, const Machine& machine, std::optional<Packing>* packing = nullptr);
Kernel prepare(const Copy& copy, const Machine& machine);
Kernel prepare(const Loop& loop, const Machine& machine);

}  // namespace lazuli::kernels
