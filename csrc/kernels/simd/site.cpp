#include "kernels/simd/site.h"

#include <algorithm>
#include "support/metrics.h"

namespace lazuli::kernels::LAZULI_ISA {

using Kind = Argument::Kind;

bool are_contiguous(std::initializer_list<Slot> slots) {
  return std::ranges::all_of(slots, &Slot::is_contiguous);
}

bool Site::has(std::string_view name) const {
  const Argument* found = call_.find(name);
  return found != nullptr && found->kind != Kind::kNone && found->kind != Kind::kNoTensor;
}

Slot Site::tensor(std::string_view name) const {
  if (!has(name)) return {};
  const auto index = static_cast<int>(call_.find(name)->value);
  return {call_.operands[index], index};
}

std::vector<Slot> Site::tensors(std::string_view name) const {
  std::vector<Slot> slots;
  for (const Argument& item : call_.find(name)->items) {
    const auto index = static_cast<int>(item.value);
    slots.push_back(item.kind == Kind::kTensor ? Slot{call_.operands[index], index} : Slot());
  }
  return slots;
}

Slot Site::result(size_t index) const {
  const int output = call_.results[index];
  if (output == Call::kUndefined) return {};
  return {call_.outputs[output].layout, static_cast<int>(call_.operands.size()) + output};
}

Number Site::number(std::string_view name, double otherwise) const {
  if (!has(name)) return {.otherwise = otherwise};
  return {.index = call_.find(name)->value, .is_float = is_float(call_.find(name)->dtype)};
}

int64_t Site::integer(std::string_view name) const { return call_.find(name)->value; }

Shape Site::integers(std::string_view name) const {
  Shape values;
  for (const Argument& item : call_.find(name)->items) values.push_back(item.value);
  return values;
}

Pair Site::pair(std::string_view name, Pair if_empty) const {
  const std::vector<Argument>& items = call_.find(name)->items;
  return items.empty() ? if_empty : Pair{items.front().value, items.back().value};
}

void Site::accept_panels(const Slot& weights, int64_t dim, int64_t width) const {
  if (weights.size(dim) % width != 0) return;
  Layout from{
      weights.dtype, weights.item_size, {weights.size(dim) / width}, {weights.stride(dim) * width}};
  for (int64_t d = 0; d < weights.rank(); ++d) {
    if (d == dim) continue;
    from.sizes.push_back(weights.size(d));
    from.strides.push_back(weights.stride(d));
  }
  from.sizes.push_back(width);
  from.strides.push_back(weights.stride(dim));
  packing_ = {{from, from.contiguous()}, weights.index};
}

Kernel counted(const std::string& name, Kernel kernel) {
  if (!kernel) return {};
  return [runs = &metrics::counter("kernel::" + name),
          kernel = std::move(kernel)](const Arguments& in) {
    ++*runs;
    kernel(in);
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
