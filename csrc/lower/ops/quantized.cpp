// Products with weights of 8 and 4 bits.

#include <algorithm>

#include "ir/contraction.h"
#include "ir/reduction.h"
#include "lower/common_formulas.h"
#include "lower/op.h"

namespace lazuli::lower {
namespace {

using namespace ir;

double layer_cost(const Call& call) {
  return static_cast<double>(call.outputs[0].layout.numel() * call.operands[0].size(-1));
}

/// The size rule of an op whose operands begin with the input and a row of weights for each output.
/// The depth stays, and so does the remainder of the outputs by ATen's largest block.
std::optional<Growth> shrink_layer(Call& call) {
  Shape& input = call.operands[0].sizes;
  if (input.empty() || call.operands.size() < 3 || call.operands[1].rank() != 2)
    return std::nullopt;
  Shape lost(input.size());
  for (size_t d = 0; d + 1 < input.size(); ++d)
    input[d] -= lost[d] = std::max<int64_t>(input[d] - 2, 0);
  const int64_t outputs = call.operands[1].size(0);
  lost.back() = std::max<int64_t>(outputs / 64 - 1, 0) * 64;
  for (Layout& layout : std::span(call.operands).subspan(1)) {
    const size_t dim =
        layout.rank() == 3 ? 1 : 0;  // ATen's scales for 4 bits begin with the groups.
    if (layout.rank() == 0 || layout.sizes[dim] != outputs) return std::nullopt;
    layout.sizes[dim] -= lost.back();
  }
  return Growth{lost};
}

Tensor times_rows(const Tensor& x, const Tensor& weights) {
  return dot_general(x, weights, {{x.rank() - 1}, {1}});
}

Tensor rounded_to_bytes(const Tensor& x) {
  const Tensor groups = reshape(x, {element_count(x.shape()) / 32, 32});
  const Tensor steps = max(abs(groups), {1}, true) * (1.0 / 127);
  const Tensor codes = round_to_even(quotient(groups, select(steps > 0, steps, 1)));
  return reshape(clamp(codes, -127, 127) * steps, x.shape());
}

LOWER(quantized_linear, kLibrary | kLayer, .multiply_adds = layer_cost, .shrink = shrink_layer) {
  const Tensor x = op.operand("input"), scales = op.operand("scales");
  Tensor codes = convert(op.tensor("codes"), DType::kI32);
  if (op.type("codes").dtype == DType::kU8)
    codes = concatenate({unsqueeze(codes & 15, 2), unsqueeze(codes >> 4, 2)}, 2) - 8;
  const Tensor groups = reshape(convert(codes, x.dtype()), {scales.size(0), scales.size(1), 32});
  const Tensor y = times_rows(op.flag("rounds_input") ? rounded_to_bytes(x) : x,
                              reshape(groups * unsqueeze(scales, 2), {scales.size(0), x.size(-1)}));
  return op.has("bias") ? y + op.operand("bias") : y;
}

LOWER(_weight_int8pack_mm, kLibrary | kLayer, .multiply_adds = layer_cost, .shrink = shrink_layer) {
  return times_rows(op.operand("self"), op.operand("mat2")) * op.operand("scales");
}

// Its weights lie as the host's instruction set likes them.
DESCRIBE(_weight_int4pack_mm_for_cpu, kLayer, .multiply_adds = layer_cost, .shrink = shrink_layer);

}  // namespace
}  // namespace lazuli::lower
