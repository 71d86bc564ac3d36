#include "run/frame.h"

#include <algorithm>

#include "run/aten_call.h"
#include "run/memory.h"
#include "support/error.h"
#include "support/metrics.h"

namespace lazuli::run {

Frame::Frame(Job& job) : job_(job), graph_(*job.graph), memory_(graph_.values.size()) {
  for (const ValueId input : graph_.inputs) memory_[input] = job.values[input]->memory;
}

bool Frame::owns_input(ValueId value) const {
  return owns_inputs_ && graph_.values[value].producer == kNone &&
         job_.values[value].use_count() == 1;
}

c10::Storage Frame::writable(ValueId value, std::span<const ValueId> expiring) const {
  const size_t holders = owns_input(value) ? 2 : 1;
  const c10::Storage& memory = memory_[value];
  if (memory.use_count() == holders && std::ranges::binary_search(expiring, value)) return memory;
  return copy_of(memory, graph_.values[value].bytes);
}

void Frame::release(ValueId value) {
  memory_[value] = {};
  if (owns_input(value)) job_.values[value]->memory = {};
}

void Frame::call_aten(const Node& node, std::span<const ValueId> expiring) {
  const Call& call = *node.call;
  const std::span<const Use> uses = graph_.uses_of(node);

  c10::SmallVector<c10::Storage, 6> sources(uses.size());
  for (const ValueId output : Graph::outputs_of(node)) {
    const int operand = call.outputs[output - node.first_output].operand;
    if (operand == Output::kFresh) continue;
    const Use& target = uses[operand];
    const int64_t bytes = graph_.values[output].bytes;
    if (!target.reads) {
      memory_[output] = allocate(bytes);
    } else {
      memory_[output] =
          target.value == kNone ? allocate_zeros(bytes) : writable(target.value, expiring);
    }
    sources[operand] = memory_[output];
  }

  c10::SmallVector<at::Tensor, 6> operands;
  for (size_t i = 0; i < uses.size(); ++i) {
    const Layout& layout = call.operands[i];
    const int64_t offset = graph_.numbers[uses[i].offset];
    if (!sources[i]) {
      sources[i] = uses[i].value != kNone
                       ? memory_[uses[i].value]
                       : allocate_zeros((offset + layout.span()) * layout.item_size);
    }
    operands.push_back(host_tensor(std::move(sources[i]), layout, offset));
  }

  const auto run = is_tuned_ ? invoke_tuned : invoke;
  const auto results = flatten(run(call, operands, graph_.numbers.data() + node.first_number));
  for (size_t i = 0; i < call.results.size(); ++i) {
    if (call.results[i] == Call::kUndefined) continue;
    const Output& output = call.outputs[call.results[i]];
    if (output.operand != Output::kFresh) continue;
    memory_[node.first_output + call.results[i]] = adopt(results.at(i), output.layout);
  }
}

void Frame::call_xla(const lower::Region& region, const pjrt::Executable& executable,
                     std::span<const ValueId> expiring) {
  static metrics::Counter& executed = metrics::counter("XlaRegionsExecuted");
  static const Type kFlag{DType::kBool, {}};

  const c10::Storage numbers = allocate(region.numbers_type.bytes());
  std::ranges::transform(region.numbers, static_cast<int64_t*>(numbers.mutable_data()),
                         [&](NumberId id) { return graph_.numbers[id]; });
  std::vector<pjrt::Argument> arguments;
  arguments.reserve(region.parameters.size() + 2);
  arguments.push_back({&region.numbers_type, numbers.mutable_data(), false});
  for (const auto& [input, output, type] : region.parameters) {
    if (output != kNone) {
      memory_[output] = input == kNone ? allocate(type.bytes()) : writable(input, expiring);
    }
    const c10::Storage& memory = memory_[output == kNone ? input : output];
    arguments.push_back({&type, memory.mutable_data(), output != kNone});
  }
  alignas(64) bool passed = true;
  if (region.has_checks) arguments.push_back({&kFlag, &passed, true});

  executable.run(arguments);
  ++executed;
  if (!passed) fail("An op was given data that it does not accept.");
}

}  // namespace lazuli::run
