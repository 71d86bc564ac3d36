#include "run/nan_finder.h"

#include <ATen/ops/isfinite.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "lower/registry.h"
#include "run/device/array.h"
#include "run/host/aten_call.h"
#include "support/error.h"

namespace lazuli::run {
namespace {

std::string describe(const Operator& op, const std::string* line) {
  return concat(op.name, ", called at ", line != nullptr ? *line : "an unknown line");
}

/// These return a workspace after their first result, of which they write only a part.
bool returns_workspace(const Operator& op) {
  return lower::definition_of(op).is(lower::kReturnsWorkspace);
}

Floats inspect_tensor(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != at::kStrided) return Floats::kFinite;
  if (!tensor.is_floating_point() && !tensor.is_complex()) return Floats::kFinite;
  const at::Tensor values = tensor.itemsize() == 1 ? tensor.to(at::kFloat) : tensor;
  if (at::isfinite(values).all().item<bool>()) return Floats::kFinite;
  return values.isnan().any().item<bool>() ? Floats::kNan : Floats::kInfinite;
}

Floats inspect_number(double number) {
  if (std::isfinite(number)) return Floats::kFinite;
  return std::isnan(number) ? Floats::kNan : Floats::kInfinite;
}

}  // namespace

Floats inspect(c10::ArrayRef<c10::IValue> values) {
  Floats worst = Floats::kFinite;
  for (const c10::IValue& value : values) {
    if (value.isTensor()) worst = std::max(worst, inspect_tensor(value.toTensor()));
    if (value.isDouble()) worst = std::max(worst, inspect_number(value.toDouble()));
    if (value.isList()) worst = std::max(worst, inspect(value.toListRef()));
  }
  return worst;
}

void report_nan(const Operator& op, const std::string* line, Floats inputs,
                const std::string& infinity) {
  fail("LAZULI_CHECK_NANS: ", describe(op, line), ", made a NaN from ",
       inputs == Floats::kFinite ? "finite inputs." : "an input that holds an infinity.", infinity);
}

void NanFinder::run(const Node& node) {
  const Call& call = *node.call;
  const std::span<const Use> uses = graph_.uses_of(node);
  Floats inputs = inspect_numbers(node, call.arguments);
  const Node* overflow = nullptr;
  for (size_t i = 0; i < uses.size(); ++i) {
    if (!uses[i].reads || uses[i].value == kNone) continue;
    const Floats held =
        inspect_value(uses[i].value, call.operands[i], graph_.numbers[uses[i].offset]);
    inputs = std::max(inputs, held);
    if (held == Floats::kInfinite && overflow == nullptr) overflow = overflows_[uses[i].value];
  }
  frame_.call_aten(node);
  if (inputs == Floats::kNan) return;

  for (const ValueId value : Graph::outputs_of(node)) {
    const auto& [layout, operand] = call.outputs[value - node.first_output];
    const int64_t offset = operand == Output::kFresh ? 0 : graph_.numbers[uses[operand].offset];
    const Floats made = inspect_value(value, layout, offset);
    if (made == Floats::kInfinite) overflows_[value] = inputs == Floats::kFinite ? &node : overflow;
    if (made == Floats::kNan) {
      report_nan(*call.op, node.source_line, inputs,
                 overflow == nullptr ? ""
                                     : concat(" That came from ",
                                              describe(*overflow->call->op, overflow->source_line),
                                              ", which made it from finite inputs."));
    }
    if (returns_workspace(*call.op)) break;
  }
}

Floats NanFinder::inspect_numbers(const Node& node, std::span<const Argument> arguments) const {
  Floats worst = Floats::kFinite;
  for (const Argument& argument : arguments) {
    worst = std::max(worst, inspect_numbers(node, argument.items));
    const auto type = static_cast<at::ScalarType>(argument.dtype);
    if (!argument.is_number() || !(c10::isFloatingType(type) || c10::isComplexType(type))) continue;
    const int64_t bits = graph_.numbers[node.first_number + argument.value];
    worst = std::max(worst, inspect_number(std::bit_cast<double>(bits)));
  }
  return worst;
}

Floats NanFinder::inspect_value(ValueId value, const Layout& layout, int64_t offset) {
  if (layout.numel() == 0) return Floats::kFinite;
  return inspect_tensor(host_tensor(to_host(frame_[value]), layout, offset));
}

}  // namespace lazuli::run
