// Which kernel takes which op.

#include <algorithm>
#include <map>

#include "kernels/simd/site.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// The dtypes of a kernel's first operand and its results. Other operands may also be indices.
enum Elements : uint8_t {
  kFloat32,
  kWide,  ///< float32, float64 or int64
  kComplex64,
};

struct Entry {
  Kernel (*make)(const Site&);
  Elements elements = kFloat32;

  bool takes(DType dtype) const {
    if (elements == kComplex64) return dtype == DType::kC64;
    return dtype == DType::kF32 ||
           (elements == kWide && (dtype == DType::kF64 || dtype == DType::kI64));
  }
};

/// Of those for one op, the first that covers a call takes it.
const std::multimap<std::string_view, Entry>& table() {
  static const std::multimap<std::string_view, Entry> kKernels{
      {"aten::clone", {clone}},
      {"aten::mm", {matrix_product}},
      {"aten::bmm", {tiny_products, kWide}},
      {"aten::bmm", {matrix_product}},
      {"aten::addmm", {matrix_product}},
      {"aten::baddbmm", {matrix_product}},
      {"aten::convolution", {convolution}},
      {"aten::convolution_backward", {convolution_backward}},
      {"aten::max_pool2d_with_indices", {max_pool}},
      {"aten::max_pool2d_with_indices_backward", {max_pool_backward}},
      {"aten::native_batch_norm", {batch_norm}},
      {"aten::native_batch_norm_backward", {batch_norm_backward}},
      {"aten::native_group_norm", {group_norm}},
      {"aten::native_group_norm_backward", {group_norm_backward}},
      {"aten::native_layer_norm", {layer_norm}},
      {"aten::native_layer_norm_backward", {layer_norm_backward}},
      {"lazuli::lstm_steps", {lstm_steps}},
      {"lazuli::lstm_steps_backward", {lstm_steps_backward}},
      {"aten::_softmax", {softmax}},
      {"aten::_safe_softmax", {softmax}},
      {"aten::_log_softmax", {log_softmax}},
      {"lazuli::cross_entropy_backward", {cross_entropy_backward}},
      {"aten::_scaled_dot_product_flash_attention_for_cpu", {attention}},
      {"aten::_scaled_dot_product_flash_attention_for_cpu_backward", {attention_backward}},
      {"lazuli::gru_steps", {gru_steps}},
      {"lazuli::gru_steps_backward", {gru_steps_backward}},
      {"aten::cat", {concatenation, kWide}},
      {"aten::stack", {concatenation, kWide}},
      {"aten::flip", {flip, kWide}},
      {"aten::repeat", {repetition, kWide}},
      {"aten::reflection_pad1d", {padding_from_inside}},
      {"aten::reflection_pad2d", {padding_from_inside}},
      {"aten::reflection_pad3d", {padding_from_inside}},
      {"aten::replication_pad1d", {padding_from_inside}},
      {"aten::replication_pad2d", {padding_from_inside}},
      {"aten::replication_pad3d", {padding_from_inside}},
      {"aten::max.dim", {extreme}},
      {"aten::min.dim", {extreme}},
      {"aten::argmax", {extreme}},
      {"aten::argmin", {extreme}},
      {"aten::topk", {top_k}},
      {"aten::embedding_dense_backward", {embedding_backward}},
      {"aten::embedding", {embedding, kWide}},
      {"aten::index_select", {index_select, kWide}},
      {"aten::gather", {gather, kWide}},
      {"aten::index.Tensor", {subscript, kWide}},
      {"aten::index_put", {index_put, kWide}},
      {"aten::index_put_", {index_put, kWide}},
      {"aten::_index_put_impl_", {index_put, kWide}},
      {"aten::index_add", {index_add_or_copy, kWide}},
      {"aten::index_add_", {index_add_or_copy, kWide}},
      {"aten::index_copy", {index_add_or_copy, kWide}},
      {"aten::index_copy_", {index_add_or_copy, kWide}},
      {"aten::scatter.src", {scatter, kWide}},
      {"aten::scatter_.src", {scatter, kWide}},
      {"aten::scatter_add", {scatter, kWide}},
      {"aten::scatter_add_", {scatter, kWide}},
      {"aten::scatter_reduce.two", {scatter, kWide}},
      {"aten::scatter_reduce_.two", {scatter, kWide}},
      {"aten::bmm", {complex_products, kComplex64}},
  };
  return kKernels;
}

bool is_usual(const Argument& argument) {
  return argument.kind <= Argument::Kind::kNumber && is_real(argument.dtype) &&
         std::ranges::all_of(argument.items, is_usual);
}

}  // namespace

Kernel prepare(const Call& call, const Machine& machine) {
  if (call.operands.empty() || call.outputs.empty()) return {};
  const Operator& op = *call.op;
  const DType dtype = call.operands[0].dtype;
  const auto [first, last] = op.overload.empty() ? table().equal_range(op.name)
                                                 : table().equal_range(op.name + '.' + op.overload);
  const auto is_plain = [&](const Layout& layout) {
    return (layout.dtype == dtype || layout.dtype == DType::kI64) && !layout.negative &&
           layout.numel() > 0;
  };
  if (first == last || !std::ranges::all_of(call.operands, is_plain) ||
      !std::ranges::all_of(call.arguments, is_usual) ||
      !std::ranges::all_of(call.outputs, is_plain, &Output::layout)) {
    return {};
  }
  for (auto row = first; row != last; ++row) {
    if (Kernel kernel = row->second.takes(dtype) ? row->second.make(Site(call, machine)) : Kernel())
      return counted(op.name.substr(op.name.rfind(':') + 1), std::move(kernel));
  }
  return {};
}

}  // namespace lazuli::kernels::LAZULI_ISA
