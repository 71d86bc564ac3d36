#include "record/dispatch/indexing.h"

#include <algorithm>

namespace lazuli::record {
namespace {

bool is_mask(const at::Tensor& index) {
  return index.defined() && (index.scalar_type() == at::kBool || index.scalar_type() == at::kByte);
}

/// The one index, if it is a mask, with trailing dimensions so that it broadcasts against `self`.
at::Tensor lone_mask(const at::Tensor& self, const std::vector<at::Tensor>& indices) {
  const auto mask = std::ranges::find_if(indices, &at::Tensor::defined);
  if (std::ranges::count_if(indices, &at::Tensor::defined) != 1 ||
      mask->scalar_type() != at::kBool) {
    return {};
  }
  const int64_t first = mask - indices.begin();
  if (std::ssize(indices) - 1 + mask->dim() > self.dim() ||
      self.sizes().slice(first, mask->dim()) != mask->sizes()) {
    return {};
  }
  Shape sizes = mask->sizes().vec();
  sizes.resize(self.dim() - first, 1);
  return mask->view(sizes);
}

}  // namespace

Masks prepare_indices(const OpInfo& info, torch::jit::Stack& stack) {
  const std::span arguments = std::span(stack).last(info.parameters.size());
  const at::Tensor self = arguments[0].toTensor();
  TORCH_CHECK(self.is_xla(),
              "indices should be either on cpu or on the same device as the indexed "
              "tensor (",
              self.device(), "), but are on xla:0: move them with .cpu().");
  std::vector<at::Tensor> indices;
  c10::List<std::optional<at::Tensor>> on_device;
  for (const c10::IValue& item : arguments[info.index_list].toListRef()) {
    const at::Tensor index = item.isTensor() ? item.toTensor() : at::Tensor();
    indices.push_back(index.defined() ? index.to(self.device()) : index);
    on_device.push_back(index.defined() ? std::optional(indices.back()) : std::nullopt);
  }
  arguments[info.index_list] = on_device;
  if (std::ranges::none_of(indices, is_mask)) return Masks::kNone;

  const bool assigns = info.definition.is(lower::kAssigns);
  if (!assigns || info.overload == "out" || arguments[3].toBool()) return Masks::kNeedData;
  const at::Tensor value = arguments[2].toTensor();
  const at::Tensor mask = lone_mask(self, indices);
  if (!mask.defined() || value.dim() > 0 || value.dtype() != self.dtype()) return Masks::kNeedData;
  const at::Tensor result = info.parameters[0].is_written ? self.masked_fill_(mask, value)
                                                          : self.masked_fill(mask, value);
  torch::jit::drop(stack, info.parameters.size());
  stack.emplace_back(result);
  return Masks::kApplied;
}

}  // namespace lazuli::record
