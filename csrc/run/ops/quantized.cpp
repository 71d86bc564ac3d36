// A linear layer whose weights are small integers, with a scale for each 32 of a row.
//
// `codes` has a row for each output. It is int8, with one weight in each element, or uint8 with
// two: the first in the low four bits, and each with 8 added. `scales` is [outputs, inputs / 32].
//
// `rounds_input` first rounds each 32 of the input to whole steps, of a 127th of their largest
// size.

#include <ATen/core/Tensor.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/stack.h>
#include <torch/library.h>

namespace lazuli::run {
namespace {

void check_quantized(const at::Tensor& input, const at::Tensor& codes, const at::Tensor& scales,
                     const std::optional<at::Tensor>& bias) {
  const bool is_packed = codes.scalar_type() == at::kByte;
  TORCH_CHECK(codes.dim() == 2 && (is_packed || codes.scalar_type() == at::kChar),
              "quantized_linear needs a matrix of int8 or uint8 codes.");
  const c10::SymInt outputs = codes.sym_size(0), inputs = codes.sym_size(1) * (is_packed ? 2 : 1);
  TORCH_CHECK(scales.dim() == 2 && scales.is_floating_point() && scales.sym_size(0) == outputs &&
                  scales.sym_size(1) * 32 == inputs,
              "quantized_linear needs a float scale for each 32 of its ", outputs, " x ", inputs,
              " weights, but the scales have the shape ", scales.sym_sizes(), ".");
  TORCH_CHECK(input.dim() > 0 && input.is_floating_point() && input.sym_size(-1) == inputs,
              "quantized_linear needs rows of ", inputs, " floats, but got ", input.scalar_type(),
              " of the shape ", input.sym_sizes(), ".");
  TORCH_CHECK(
      !bias || (bias->dim() == 1 && bias->sym_size(0) == outputs && bias->dtype() == input.dtype()),
      "quantized_linear needs a bias of ", outputs, " elements, of the input's dtype.");
}

at::Tensor rounded_to_bytes(const at::Tensor& input) {
  const at::Tensor groups = input.unflatten(-1, {input.size(-1) / 32, 32});
  const at::Tensor steps = groups.abs().amax(-1, /*keepdim=*/true).mul(1.0 / 127);
  return groups.div(steps.where(steps.gt(0), 1)).round_().clamp_(-127, 127).mul_(steps).flatten(-2);
}

at::Tensor quantized_linear(const at::Tensor& input, const at::Tensor& codes,
                            const at::Tensor& scales, const std::optional<at::Tensor>& bias,
                            bool rounds_input) {
  check_quantized(input, codes, scales, bias);
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  const at::ScalarType wide = c10::promoteTypes(input.scalar_type(), at::kFloat);
  const at::Tensor integers =
      codes.scalar_type() == at::kChar
          ? codes.to(wide)
          : at::stack({codes.bitwise_and(15), codes.bitwise_right_shift(4)}, -1).to(wide).sub_(8);
  at::Tensor weights = integers.reshape({scales.size(0), scales.size(1), 32});
  weights.mul_(scales.unsqueeze(-1));
  return at::linear(rounds_input ? rounded_to_bytes(input.to(wide)) : input.to(wide),
                    weights.flatten(1), bias ? std::optional(bias->to(wide)) : std::nullopt)
      .to(input.scalar_type())
      .contiguous();
}

at::Tensor quantized_result(const at::Tensor& input, const at::Tensor& codes,
                            const at::Tensor& scales, const std::optional<at::Tensor>& bias,
                            bool /*rounds_input*/) {
  check_quantized(input, codes, scales, bias);
  std::vector<c10::SymInt> sizes = input.sym_sizes().vec();
  sizes.back() = codes.sym_size(0);
  return input.new_empty_symint(sizes);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(lazuli, m) {
  m.def(
      "quantized_linear(Tensor input, Tensor codes, Tensor scales, Tensor? bias, bool "
      "rounds_input=False) -> Tensor");
  m.impl("quantized_linear", c10::DispatchKey::CPU, &quantized_linear);
  m.impl("quantized_linear", c10::DispatchKey::Meta, &quantized_result);
}

}  // namespace lazuli::run
