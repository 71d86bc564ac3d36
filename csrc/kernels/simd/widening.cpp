#include "kernels/simd/widening.h"

#include "kernels/simd/copy.h"
#include "kernels/simd/work.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// A tensor and its copy, which has the same order in memory and no gaps. Neither layout has the
/// dimensions along which the tensor is expanded.
struct Widened {
  size_t index;
  Layout narrow, wide;
  bool is_read, is_written;
};

/// Turns `layout` into that of its copy.
Widened widen(Layout& layout, size_t index, bool is_read) {
  Layout narrow = layout;
  int64_t stride = 1;
  const Shape order = layout.memory_order();
  for (const int64_t d : std::views::reverse(order)) {
    if (layout.strides[d] == 0) {
      narrow.sizes[d] = 1;
    } else {
      layout.strides[d] = std::exchange(stride, stride * layout.sizes[d]);
    }
  }
  layout.dtype = DType::kF32;
  layout.item_size = sizeof(float);
  return {index, narrow, {.sizes = narrow.sizes, .strides = layout.strides}, is_read, !is_read};
}

}  // namespace

Kernel widened(const Call& call, const Machine& machine, Kernel (*make)(const Site&),
               std::optional<Packing>& packing) {
  Call wide = call;
  std::vector<Widened> copies;
  for (size_t i = 0; i < wide.operands.size(); ++i) {
    if (!is_half(wide.operands[i].dtype)) continue;
    copies.push_back(widen(wide.operands[i], i, /*is_read=*/true));
    copies.back().is_written = std::ranges::count(call.outputs, i, &Output::operand) > 0;
  }
  for (size_t i = 0; i < wide.outputs.size(); ++i) {
    auto& [layout, operand] = wide.outputs[i];
    if (operand != Output::kFresh) {
      layout = wide.operands[operand];
    } else if (is_half(layout.dtype)) {
      copies.push_back(widen(layout, wide.operands.size() + i, /*is_read=*/false));
    }
  }
  Kernel kernel = make(Site(wide, machine, packing));
  if (!kernel) return {};
  if (packing) {  // Widening keeps the order of dense weights, whatever that is.
    packing->from.dtype = packing->to.dtype = call.operands[packing->operand].dtype;
    packing->from.item_size = packing->to.item_size = call.operands[packing->operand].item_size;
  }
  return [kernel = std::move(kernel), copies,
          count = call.operands.size() + call.outputs.size()](const Arguments& in) {
    std::vector<void*> tensors(in.tensors, in.tensors + count);
    std::vector<Scratch> memory;
    memory.reserve(copies.size());
    for (const Widened& x : copies) {
      tensors[x.index] = memory.emplace_back(x.wide.numel()).get();
      if (x.is_read)
        convert_elements(x.narrow, in.tensors[x.index], DType::kF32, tensors[x.index],
                         x.wide.strides);
    }
    kernel({.tensors = tensors.data(), .numbers = in.numbers, .is_packed = in.is_packed});
    for (const Widened& x : copies) {
      if (x.is_written)
        convert_elements(x.wide, tensors[x.index], x.narrow.dtype, in.tensors[x.index],
                         x.narrow.strides);
    }
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
