#include "record/trace/preview.h"

#include "plan/base/cost.h"
#include "run/device/array.h"
#include "run/host/aten_call.h"
#include "run/host/memory.h"

namespace lazuli::record {

std::optional<Preview> Preview::of(const Trace& trace, const run::Value& value) {
  const Graph& graph = trace.graph();
  const ValueId id = trace.id_of(value);
  if (id == kNone || graph.values[id].producer == kNone || graph.nodes.size() == 1)
    return std::nullopt;
  const Node& node = graph.nodes[graph.values[id].producer];
  const Call& call = *node.call;
  if (!call.op->is_pointwise || call.outputs.size() != 1 ||
      call.outputs[0].operand != Output::kFresh || call.outputs[0].layout.dtype != DType::kBool ||
      plan::cost::aten_call(node) > plan::cost::kHandover) {
    return std::nullopt;
  }
  Preview preview;
  preview.call_ = node.call;
  for (const Use& use : graph.uses_of(node)) {
    if (use.value == kNone || graph.values[use.value].producer != kNone ||
        trace.value(use.value)->arrival.valid())
      return std::nullopt;
    preview.operands_.emplace_back(trace.value(use.value), graph.numbers[use.offset]);
  }
  const auto numbers = graph.numbers.begin() + node.first_number;
  preview.numbers_.assign(numbers, numbers + call.number_count);
  return preview;
}

uint64_t Preview::ticket() const {
  uint64_t ticket = 0;
  for (const auto& [value, offset] : operands_) ticket = std::max(ticket, value->ticket);
  return ticket;
}

c10::Storage Preview::run() const {
  std::vector<at::Tensor> tensors;
  for (const auto& [value, offset] : operands_) {
    if (value->error) return {};
    tensors.push_back(run::host_tensor(run::to_host(run::memory_of(*value)),
                                       call_->operands[tensors.size()], offset));
  }
  const run::PlainCpu plain;
  const run::PooledKernels pooled;
  return run::adopt(run::flatten(run::invoke(*call_, tensors, numbers_.data()))[0],
                    call_->outputs[0].layout);
}

}  // namespace lazuli::record
