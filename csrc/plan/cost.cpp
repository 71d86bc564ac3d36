#include "plan/cost.h"

#include <algorithm>

namespace lazuli::plan::cost {
namespace {

constexpr double kCall = 3e-6;
/// A launch takes about 5 us. The rest is the gain below which a region is not worth compiling.
constexpr double kLaunch = 25e-6;
constexpr double kBuffer = 1e-6;
constexpr double kBytesPerSecond = 30e9;
constexpr double kFlopsPerSecond = 80e9;

const Layout& operand(const Call& call, std::string_view name) {
  return call.operands[call.find(name)->value];
}

bool has_tensor(const Call& call, std::string_view name) {
  const Argument* found = call.find(name);
  return found != nullptr && found->kind == Argument::Kind::kTensor;
}

double multiply_adds(const Call& call) {
  const auto count = [](const Layout& layout) { return static_cast<double>(layout.numel()); };
  const auto size = [](const Layout& layout, int64_t dim) {
    return static_cast<double>(
        std::max<int64_t>(layout.sizes[(dim + layout.rank()) % layout.rank()], 1));
  };
  const std::string& family = call.op->family;
  for (const char* right : {"mat2", "batch2"}) {
    if (has_tensor(call, right))
      return count(call.outputs[0].layout) * size(operand(call, right), -2);
  }
  if (family == "convolution" || family == "convolution_backward") {
    const bool forward = family == "convolution";
    const Layout& result = forward ? call.outputs[0].layout : operand(call, "grad_output");
    const Layout& weight = operand(call, "weight");
    return (forward ? 1 : 2) * count(result) * count(weight) / size(weight, 0);
  }
  if (has_tensor(call, "query") && has_tensor(call, "key")) {
    const double products = has_tensor(call, "grad_out") ? 5 : 2;
    return products * count(operand(call, "query")) * size(operand(call, "key"), -2);
  }
  return 0;
}

}  // namespace

double aten_call(const Node& node) {
  const Call& call = *node.call;
  int64_t bytes = 0;
  for (const Layout& layout : call.operands) {
    bytes += std::min(layout.numel(), layout.span()) * layout.item_size;
  }
  for (const Output& output : call.outputs) bytes += output.layout.bytes();
  const double arithmetic = call.outputs.empty() ? 0 : 2 * multiply_adds(call) / kFlopsPerSecond;
  return kCall + static_cast<double>(bytes) / kBytesPerSecond + arithmetic;
}

double region(int64_t buffers, int64_t bytes) {
  return kLaunch + static_cast<double>(buffers) * kBuffer +
         static_cast<double>(bytes) / kBytesPerSecond;
}

double compile(size_t nodes) { return 40e-3 + static_cast<double>(nodes) * 4e-3; }

}  // namespace lazuli::plan::cost
