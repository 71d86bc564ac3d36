#include "ir/cudnn.h"

#include <iomanip>

#include "ir/dims.h"
#include "ir/movement.h"
#include "support/error.h"

namespace lazuli::ir {
namespace {

/// Projections give heads side by side, so in this order XLA has nothing to move.
Tensor by_position(const Tensor& x) { return transpose(x, {0, 2, 1, 3}); }

/// A product's dimensions, in JSON. The left one is by position or by head, the right by position.
std::string product(const char* name, int left, int right, bool left_is_by_position) {
  return concat(R"(,")", name, R"(_dot_dimension_numbers":{"lhs_contracting_dimensions":[)", left,
                R"(],"rhs_contracting_dimensions":[)", right, R"(],"lhs_batch_dimensions":[0,)",
                left_is_by_position ? 2 : 1, R"(],"rhs_batch_dimensions":[0,2]})");
}

/// XLA's `GpuBackendConfig`, in JSON.
std::string configuration(const CudnnAttention& call, const std::string& products) {
  const Tensor& query = call.query;
  return concat(
      R"({"cudnn_fmha_backend_config":{"algorithm":{"math_type":"TENSOR_OP_MATH",)",
      R"("tuning_knobs":{"17":1,"24":0},"workspace_size":0},"fmha_scale":)", std::setprecision(17),
      call.scale, R"(,"intermediate_tensor_shape":{"element_type":")",
      query.dtype() == DType::kF16 ? "F16" : "BF16", R"(","dimensions":[)", query.size(0), ',',
      query.size(1), ',', query.size(2), ',', call.key.size(2),
      R"(],"layout":{"minor_to_major":[3,2,1,0]},"is_dynamic_dimension":[false,false,false,false]},)",
      R"("is_flash_attention":true,"max_seg_per_batch":1,"mask_type":")",
      call.is_causal ? "CAUSAL" : "NO_MASK", '"', products, "}}");
}

MinorToMajor row_major(int64_t rank) {
  const Shape dims = consecutive(0, rank);
  return {{dims.rbegin(), dims.rend()}};
}

/// Results of rank 4 lie by position. A workspace follows them, which XLA sizes.
Tensors emit_call(const CudnnAttention& call, const char* pass, const Tensors& operands,
                  std::vector<Type> results, const std::string& products) {
  results.push_back({DType::kU8, {0}});
  Attributes operand_layouts, result_layouts;
  for (const Tensor& x : operands) operand_layouts.push_back({.value = row_major(x.rank())});
  for (const Type& type : results) {
    const int64_t rank = std::ssize(type.shape);
    result_layouts.push_back({.value = rank == 4 ? MinorToMajor{{3, 1, 2, 0}} : row_major(rank)});
  }
  Tensors values = call.query.builder().emit(
      "stablehlo.custom_call", operands, results,
      {{"call_target_name", concat("__cudnn$fmha", call.bias ? "ScaleBias" : "", "Softmax", pass)},
       {"api_version", int32_t{2}},
       {"backend_config", configuration(call, products)},
       {"operand_layouts", operand_layouts},
       {"result_layouts", result_layouts}});
  values.pop_back();
  return values;
}

}  // namespace

Tensors CudnnAttention::forward() const {
  Tensors operands{by_position(query), by_position(key), by_position(value)};
  if (bias) operands.push_back(bias);
  const Type sums{DType::kF32, {query.size(0), query.size(1), query.size(2)}};
  return emit_call(*this, "", operands, {query.type(), sums},
                   product("bmm1", 3, 3, true) + product("bmm2", 3, 1, false));
}

Tensors CudnnAttention::backward(const Tensor& grad, const Tensor& output,
                                 const Tensor& log_sum_exp) const {
  Tensors operands{by_position(query), by_position(key), by_position(value), log_sum_exp,
                   by_position(grad)};
  if (bias) operands.push_back(bias);
  operands.push_back(by_position(output));
  return emit_call(
      *this, "Backward", operands, {query.type(), key.type(), value.type()},
      product("bmm1_grad_gemm1", 2, 1, false) + product("bmm1_grad_gemm2", 3, 1, false) +
          product("bmm2_grad_gemm1", 2, 1, false) + product("bmm2_grad_gemm2", 3, 3, true));
}

}  // namespace lazuli::ir
