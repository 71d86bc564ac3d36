// Which kernel takes which op.

#include <algorithm>
#include <map>

#include "kernels/simd/widening.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// The dtypes of a kernel's operands and results. Operands may also be indices.
enum Elements : uint8_t {
  kFloat32,
  kWide,     ///< float32, float64 or int64
  kCopied,   ///< those, or a float of 16 bits
  kWidened,  ///< float32, and floats of 16 bits by way of copies
  kProduct,  ///< the same, unless the machine leaves such products to ATen
  kComplex64,
  kAny,  ///< The kernel looks for itself.
};

struct Entry {
  Kernel (*make)(const Site&);
  Elements elements = kFloat32;

  Kernel kernel_for(const Call& call, const Machine& machine,
                    std::optional<Packing>& packing) const {
    const DType dtype = call.operands[0].dtype;
    const auto all_are = [&](auto suits) {
      const auto holds = [&](const Layout& x) { return x.dtype == DType::kI64 || suits(x.dtype); };
      return std::ranges::all_of(call.operands, holds) &&
             std::ranges::all_of(call.outputs, holds, &Output::layout);
    };
    if (elements == kProduct && machine.library_products == LibraryProducts::kEverything) return {};
    if (elements == kAny || (takes(dtype) && all_are([&](DType x) { return x == dtype; })))
      return make(Site(call, machine, packing));
    const bool widens =
        elements == kWidened || (elements == kProduct && !machine.has_matrix_units_for(dtype));
    return widens && is_half(dtype) && all_are([](DType x) { return math_type(x) == DType::kF32; })
               ? widened(call, machine, make, packing)
               : Kernel();
  }

  bool takes(DType dtype) const {
    if (elements == kComplex64) return dtype == DType::kC64;
    if (is_half(dtype)) return elements == kCopied;
    return dtype == DType::kF32 || ((elements == kWide || elements == kCopied) &&
                                    (dtype == DType::kF64 || dtype == DType::kI64));
  }
};

/// Of those for one op, the first that covers a call takes it.
const std::multimap<std::string_view, Entry>& table() {
  static const std::multimap<std::string_view, Entry> kKernels{
      {"aten::clone", {clone, kCopied}},
      {"aten::mm", {product_with_weights, kAny}},
      {"aten::addmm", {product_with_weights, kAny}},
      {"aten::_int_mm", {integer_product, kAny}},
      {"aten::_weight_int8pack_mm", {product_with_scaled_rows, kAny}},
      {"aten::_weight_int4pack_mm_for_cpu", {product_with_int4_blocks, kAny}},
      {"lazuli::quantized_linear", {quantized_linear, kAny}},
      {"lazuli::sparse_product", {sparse_product, kWide}},
      {"lazuli::sparse_product", {sparse_product, kWidened}},
      {"aten::mm", {matrix_product}},
      {"aten::bmm", {tiny_products, kWide}},
      {"aten::bmm", {matrix_product, kProduct}},
      {"aten::addmm", {matrix_product}},
      {"aten::baddbmm", {matrix_product, kProduct}},
      {"aten::convolution", {convolution, kProduct}},
      {"aten::convolution_backward", {convolution_backward, kProduct}},
      {"aten::max_pool2d_with_indices", {max_pool}},
      {"aten::max_pool2d_with_indices_backward", {max_pool_backward}},
      {"aten::native_batch_norm", {batch_norm, kWidened}},
      {"aten::native_batch_norm_backward", {batch_norm_backward, kWidened}},
      {"aten::native_group_norm", {group_norm}},
      {"aten::native_group_norm_backward", {group_norm_backward}},
      {"aten::native_layer_norm", {layer_norm, kWidened}},
      {"aten::native_layer_norm_backward", {layer_norm_backward, kWidened}},
      {"lazuli::lstm_steps", {lstm_steps}},
      {"lazuli::lstm_steps_backward", {lstm_steps_backward}},
      {"aten::_softmax", {softmax}},
      {"aten::_safe_softmax", {softmax}},
      {"aten::_log_softmax", {log_softmax}},
      {"lazuli::cross_entropy_backward", {cross_entropy_backward, kWidened}},
      {"aten::_scaled_dot_product_flash_attention_for_cpu", {attention, kAny}},
      {"aten::_scaled_dot_product_flash_attention_for_cpu_backward",
       {attention_backward, kProduct}},
      {"lazuli::gru_steps", {gru_steps}},
      {"lazuli::gru_steps_backward", {gru_steps_backward}},
      {"aten::cat", {concatenation, kCopied}},
      {"aten::stack", {concatenation, kCopied}},
      {"aten::flip", {flip, kCopied}},
      {"aten::repeat", {repetition, kCopied}},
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
      {"aten::embedding", {embedding, kCopied}},
      {"aten::index_select", {index_select, kCopied}},
      {"aten::gather", {gather, kCopied}},
      {"aten::index.Tensor", {subscript, kCopied}},
      {"aten::index_put", {index_put, kCopied}},
      {"aten::index_put_", {index_put, kCopied}},
      {"aten::_index_put_impl_", {index_put, kCopied}},
      {"aten::index_add", {index_add_or_copy, kCopied}},
      {"aten::index_add_", {index_add_or_copy, kCopied}},
      {"aten::index_copy", {index_add_or_copy, kCopied}},
      {"aten::index_copy_", {index_add_or_copy, kCopied}},
      {"aten::scatter.src", {scatter, kCopied}},
      {"aten::scatter_.src", {scatter, kCopied}},
      {"aten::scatter_add", {scatter, kCopied}},
      {"aten::scatter_add_", {scatter, kCopied}},
      {"aten::scatter_reduce.two", {scatter, kCopied}},
      {"aten::scatter_reduce_.two", {scatter, kCopied}},
      {"aten::bmm", {complex_products, kComplex64}},
  };
  return kKernels;
}

bool is_usual(const Argument& argument) {
  return argument.kind <= Argument::Kind::kNumber && is_real(argument.dtype) &&
         std::ranges::all_of(argument.items, is_usual);
}

}  // namespace

Kernel prepare(const Call& call, const Machine& machine, std::optional<Packing>* packing) {
  if (call.operands.empty() || call.outputs.empty()) return {};
  const Operator& op = *call.op;
  const auto [first, last] = op.overload.empty() ? table().equal_range(op.name)
                                                 : table().equal_range(op.name + '.' + op.overload);
  const auto is_plain = [](const Layout& layout) { return !layout.negative && layout.numel() > 0; };
  if (first == last || !std::ranges::all_of(call.operands, is_plain) ||
      !std::ranges::all_of(call.arguments, is_usual) ||
      !std::ranges::all_of(call.outputs, is_plain, &Output::layout)) {
    return {};
  }
  for (auto row = first; row != last; ++row) {
    std::optional<Packing> accepted;
    Kernel kernel = row->second.kernel_for(call, machine, accepted);
    if (!kernel) continue;
    if (packing != nullptr) *packing = std::move(accepted);
    return counted(op.name.substr(op.name.rfind(':') + 1), std::move(kernel));
  }
  return {};
}

}  // namespace lazuli::kernels::LAZULI_ISA
