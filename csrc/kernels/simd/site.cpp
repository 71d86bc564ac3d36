#include "kernels/simd/site.h"

#include <algorithm>
#include <map>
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

Pair Site::pair(std::string_view name, Pair if_empty) const {
  const std::vector<Argument>& items = call_.find(name)->items;
  return items.empty() ? if_empty : Pair{items.front().value, items.back().value};
}

Kernel counted(const std::string& name, Kernel kernel) {
  if (!kernel) return {};
  return [runs = &metrics::counter("kernel::" + name),
          kernel = std::move(kernel)](const Arguments& in) {
    ++*runs;
    kernel(in);
  };
}

Kernel prepare(const Call& call, const Machine& machine) {
  static const std::map<std::string_view, Kernel (*)(const Site&)> kKernels{
      {"aten::clone", clone},
      {"aten::mm", matrix_product},
      {"aten::bmm", matrix_product},
      {"aten::addmm", matrix_product},
      {"aten::baddbmm", matrix_product},
      {"aten::convolution", convolution},
      {"aten::convolution_backward", convolution_backward},
      {"aten::max_pool2d_with_indices", max_pool},
      {"aten::max_pool2d_with_indices_backward", max_pool_backward},
      {"aten::native_batch_norm", batch_norm},
      {"aten::native_batch_norm_backward", batch_norm_backward},
      {"aten::native_group_norm", group_norm},
      {"aten::native_group_norm_backward", group_norm_backward},
      {"aten::native_layer_norm", layer_norm},
      {"aten::native_layer_norm_backward", layer_norm_backward},
      {"lazuli::lstm_steps", lstm_steps},
      {"lazuli::lstm_steps_backward", lstm_steps_backward},
      {"aten::embedding", embedding},
      {"aten::_softmax", softmax},
      {"aten::_safe_softmax", softmax},
      {"aten::_log_softmax", log_softmax},
      {"lazuli::cross_entropy_backward", cross_entropy_backward},
      {"aten::_scaled_dot_product_flash_attention_for_cpu", attention},
      {"aten::_scaled_dot_product_flash_attention_for_cpu_backward", attention_backward},
  };
  const auto found = kKernels.find(call.op->name);
  if (found == kKernels.end() || !call.op->overload.empty() || call.operands.empty()) return {};
  // Only indices, which never come first, are integers.
  const auto is_plain = [](const Layout& layout) {
    return (layout.dtype == DType::kF32 || layout.dtype == DType::kI64) && !layout.negative &&
           layout.numel() > 0;
  };
  const auto is_unusual = [](const Argument& argument) {
    return argument.kind > Kind::kNumber || !is_lowerable(argument.dtype);
  };
  const bool applies = call.operands[0].dtype == DType::kF32 &&
                       std::ranges::all_of(call.operands, is_plain) &&
                       std::ranges::none_of(call.arguments, is_unusual) && !call.outputs.empty() &&
                       std::ranges::all_of(call.outputs, is_plain, &Output::layout);
  const std::string& name = call.op->name;
  return applies ? counted(name.substr(name.rfind(':') + 1), found->second(Site(call, machine)))
                 : Kernel();
}

}  // namespace lazuli::kernels::LAZULI_ISA
