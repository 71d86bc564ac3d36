#include "run/frame.h"

#include <algorithm>

#include "run/collectives/pending.h"
#include "run/device/array.h"
#include "run/device/dry_run.h"
#include "run/host/aten_call.h"
#include "run/host/failure.h"
#include "run/host/memory.h"
#include "run/host/rearranged.h"
#include "support/metrics.h"
#include "support/parallel.h"
#include "support/settings.h"

namespace lazuli::run {
namespace {

void* address(const c10::Storage& memory, int64_t offset) {
  return static_cast<char*>(memory.mutable_data()) + offset;
}

/// A region's first argument.
c10::Storage gather(const std::vector<int64_t>& numbers, std::span<const NumberId> ids,
                    const Type& type) {
  c10::Storage memory = allocate(type.bytes());
  std::ranges::transform(ids, static_cast<int64_t*>(memory.mutable_data()),
                         [&](NumberId id) { return numbers[id]; });
  return memory;
}

/// Leaves a region's first arguments in the flight.
void upload_numbers(const std::vector<int64_t>& all, const lower::DeviceRegion& region,
                    Devices devices, Flight& flight) {
  std::vector<int64_t> numbers(region.number_forms[0]->type.shape[0]);
  std::ranges::transform(region.numbers, numbers.begin(), [&](NumberId id) { return all[id]; });
  if (numbers == flight.numbers) return;
  flight.numbers = std::move(numbers);
  flight.uploaded_numbers.clear();
  for (const FormPtr& form : region.number_forms) {
    flight.uploaded_numbers.push_back(
        to_devices(gather(all, region.numbers, form->type), form, devices));
  }
}

void count_region() {
  static metrics::Counter& executed = metrics::counter("XlaRegionsExecuted");
  ++executed;
}

}  // namespace

Frame::Frame(const Graph& graph)
    : graph_(graph),
      numbers_(graph.numbers),
      memory_(graph.values.size()),
      packer_(graph.values.size()) {}

void Frame::attach(Job& job) {
  job_ = &job;
  set_numbers(0, job.graph->numbers);
  const bool in_device_memory = settings().device_memory;
  for (const ValueId input : graph_.inputs) {
    memory_[input] = memory_of(*job.values[input]);
    if (!in_device_memory && array_of(memory_[input])) move(input, to_host(memory_[input]));
  }
}

void Frame::move(ValueId value, c10::Storage memory) {
  if (is_jobs_input(value)) relocate(*job_->values[value], memory);
  memory_[value] = std::move(memory);
}

void Frame::set_numbers(size_t first, std::span<const int64_t> numbers) {
  std::ranges::copy(numbers, numbers_.data() + first);
}

bool Frame::is_only_the_jobs(ValueId value) const {
  return graph_.values[value].producer == kNone &&
         job_->values[value].use_count() == 1 + job_->values[value]->flights;
}

bool Frame::is_unshared(ValueId value) const {
  const bool is_input = graph_.values[value].producer == kNone;
  return (job_ != nullptr || !is_input) && rearranged_of(memory_[value]) == nullptr &&
         memory_[value].use_count() == (owns_input(value) ? 2 : 1);
}

bool Frame::writes_slices_of_input(const Node& node, std::span<const ValueId> expiring) const {
  const ValueId value = graph_.uses_of(node).empty() ? kNone : graph_.uses_of(node)[0].value;
  return job_ != nullptr && !owns_inputs_ && !settings().device_memory &&
         std::ranges::binary_search(expiring, value) && is_only_the_jobs(value) &&
         memory_[value].use_count() == 2 && UndoLog::suits(*node.call);
}

c10::Storage Frame::writable(ValueId value, std::span<const ValueId> expiring) {
  if (array_of(plain(value))) return to_host(memory_[value]);
  if (is_unshared(value) && std::ranges::binary_search(expiring, value)) return memory_[value];
  return copy_of(memory_[value], graph_.values[value].bytes);
}

void Frame::release(ValueId value, bool keeps_input) {
  memory_[value] = {};
  if (!keeps_input && owns_input(value)) job_->values[value]->memory = {};
}

Frame::Sources Frame::operand_memory(const Node& node, std::span<const ValueId> expiring,
                                     Sources sources) {
  const Call& call = *node.call;
  const std::span<const Use> uses = graph_.uses_of(node);

  sources.resize(uses.size());
  for (size_t i = 0; i < uses.size(); ++i) {
    if (!sources[i] && uses[i].reads && uses[i].value != kNone) plain(uses[i].value);
  }
  const bool saves_slices = writes_slices_of_input(node, expiring);
  for (const ValueId output : Graph::outputs_of(node)) {
    const int operand = call.outputs[output - node.first_output].operand;
    if (operand == Output::kFresh) continue;
    const Use& target = uses[operand];
    const int64_t bytes = graph_.values[output].bytes;
    if (saves_slices) {
      memory_[output] = memory_[target.value];
    } else if (!target.reads) {
      memory_[output] = allocate(bytes);
    } else {
      memory_[output] =
          target.value == kNone ? allocate_zeros(bytes) : writable(target.value, expiring);
    }
    sources[operand] = memory_[output];
  }

  for (size_t i = 0; i < uses.size(); ++i) {
    if (sources[i]) continue;
    const Layout& layout = call.operands[i];
    sources[i] =
        uses[i].value != kNone
            ? to_host(memory_[uses[i].value])
            : allocate_zeros((numbers_[uses[i].offset] + layout.span()) * layout.item_size);
  }
  if (saves_slices) undo_log_.save(call, tensors_over(node, sources));
  return sources;
}

c10::SmallVector<at::Tensor, 6> Frame::tensors_over(const Node& node,
                                                    std::span<const c10::Storage> sources) const {
  c10::SmallVector<at::Tensor, 6> operands;
  for (size_t i = 0; i < sources.size(); ++i) {
    operands.push_back(
        host_tensor(sources[i], node.call->operands[i], numbers_[graph_.uses_of(node)[i].offset]));
  }
  return operands;
}

void Frame::call_aten(const Node& node, std::span<const ValueId> expiring) {
  const Call& call = *node.call;
  if (call.control) return call_bodies_in_aten(node, expiring);
  if (call.has_effects && collectives::is_on_devices(numbers_[node.first_number])) {
    return collectives::start_on_devices(numbers_[node.first_number],
                                         memory_[graph_.uses_of(node)[0].value]);
  }
  const auto operands = tensors_over(node, operand_memory(node, expiring));
  const auto results = flatten(invoke(call, operands, numbers_.data() + node.first_number));
  for (const auto& [layout, operand] : call.outputs) {
    TORCH_CHECK(operand == Output::kFresh || operands[operand].sizes().equals(layout.sizes),
                "The op has resized an argument because of its values, which cannot be recorded.");
  }
  for (size_t i = 0; i < call.results.size(); ++i) {
    if (call.results[i] == Call::kUndefined) continue;
    const Output& output = call.outputs[call.results[i]];
    if (output.operand != Output::kFresh) continue;
    memory_[node.first_output + call.results[i]] = adopt(results.at(i), output.layout);
  }
}

void Frame::call_kernel(const plan::Instruction& instruction, const plan::Instruction* epilogue) {
  static metrics::Counter& executed = metrics::counter("KernelsExecuted");
  static metrics::Counter& epilogues = metrics::counter("Epilogues");
  ++executed;
  const Node& node = graph_.nodes[instruction.nodes[0]];
  const Call& call = *node.call;
  Sources sources(call.operands.size());
  const bool is_packed = instruction.packing && read_weights(node, *instruction.packing, sources);
  const kernels::Kernel for_caches = instruction.packing ? nullptr : read_caches(node, sources);
  const kernels::Kernel& kernel = for_caches ? for_caches : instruction.kernel;
  sources = operand_memory(node, instruction.last_uses, std::move(sources));
  c10::SmallVector<void*, 16> tensors;
  for (size_t i = 0; i < sources.size(); ++i) {
    tensors.push_back(
        address(sources[i], numbers_[graph_.uses_of(node)[i].offset] * call.operands[i].item_size));
  }
  for (const ValueId output : Graph::outputs_of(node)) {
    if (!memory_[output]) memory_[output] = allocate(graph_.values[output].bytes);
    tensors.push_back(memory_[output].mutable_data());
  }
  kernels::Arguments arguments{.tensors = tensors.data(),
                               .numbers = numbers_.data() + node.first_number,
                               .is_packed = is_packed};
  if (epilogue != nullptr) {
    ++epilogues;
    const auto own = tensors_of(*epilogue->loop);
    const std::function run = [&](const kernels::Tile& tile) {
      epilogue->kernel({.tensors = own.data(), .numbers = numbers_.data(), .tile = &tile});
    };
    arguments.epilogue = &run;
    return kernel(arguments);
  }
  try {
    kernel(arguments);
  } catch (const kernels::Declined&) {
    release_workers();
    call_aten(node);
  }
}

void Frame::call_loop(const Loop& loop, const kernels::Kernel& kernel) {
  kernel({tensors_of(loop).data(), numbers_.data()});
}

c10::SmallVector<void*, 32> Frame::tensors_of(const Loop& loop) {
  static metrics::Counter& executed = metrics::counter("LoopsExecuted");
  ++executed;
  c10::SmallVector<void*, 32> tensors;
  const auto pass = [&](const Loop::Access& access) {
    if (access.value == kNone) return tensors.push_back(nullptr);
    const int64_t first = access.shift + (access.offset == kNone ? 0 : numbers_[access.offset]);
    tensors.push_back(address(memory_[access.value], first * byte_size(access.dtype)));
  };
  for (const Loop::Access& load : loop.loads) {
    if (load.value != kNone) plain(load.value);
    pass(load);
  }
  for (const Loop::Store& store : loop.stores) {
    const int64_t bytes = graph_.values[store.to.value].bytes;
    c10::Storage& memory = memory_[store.to.value];
    if (store.donor != kNone && is_unshared(store.donor)) {
      memory = memory_[store.donor];
    } else if (!memory) {
      memory = store.base == kNone ? allocate(bytes) : copy_of(plain(store.base), bytes);
    }
    pass(store.to);
  }
  return tensors;
}

void Frame::call_xla(const lower::Region& region, const pjrt::Executable& executable,
                     std::span<const ValueId> expiring) {
  static const Type kFlag{DType::kBool, {}};

  const c10::Storage numbers = gather(numbers_, region.numbers, region.numbers_type);
  std::vector<pjrt::Argument> arguments;
  arguments.reserve(region.parameters.size() + 2);
  arguments.push_back({&region.numbers_type, numbers.mutable_data(), false});
  for (const auto& [input, output, type] : region.parameters) {
    if (output != kNone) {
      memory_[output] = input == kNone ? allocate(type.bytes()) : writable(input, expiring);
    }
    const c10::Storage& memory = output == kNone ? plain(input) : memory_[output];
    arguments.push_back({&type, memory.mutable_data(), output != kNone});
  }
  alignas(64) bool passed = true;
  if (region.has_checks) arguments.push_back({&kFlag, &passed, true});

  executable.run(arguments);
  count_region();
  if (!passed) throw FailedCheck();
}

std::vector<size_t> Frame::place(const lower::DeviceRegion& region, Devices devices,
                                 std::span<const ValueId> expiring) {
  std::vector<size_t> donors;
  for (size_t i = 0; i < region.parameters.size(); ++i) {
    const auto& [value, form, heir] = region.parameters[i];
    c10::Storage placed = to_devices(memory_[value], form, devices);
    if (!placed.is_alias_of(memory_[value])) move(value, placed);
    placed = {};
    if (heir != kNone && is_unshared(value) && std::ranges::binary_search(expiring, value))
      donors.push_back(i);
  }
  return donors;
}

void Frame::call_devices(const compile::Binding& binding, int32_t region,
                         std::span<const ValueId> expiring, Flight& flight) {
  static auto& donations = metrics::metric("InputOutputAliasCount", metrics::Unit::kCount);
  const auto& [lowered, executable] = binding.regions[region];
  const std::vector<size_t> donors = place(lowered, binding.devices, expiring);
  if (settings().is_dry_run) {
    dry_run::note_launch(binding, region, donors);
    for (const auto& result : lowered.results)
      memory_[result.value] = hold({result.form, binding.devices});
    return;
  }

  upload_numbers(numbers_, lowered, binding.devices, flight);
  std::vector<const pjrt::Executable::Shards*> arguments;
  arguments.reserve(flight.uploaded_numbers.size() + lowered.parameters.size());
  std::vector<int64_t> withheld;
  for (const c10::Storage& numbers : flight.uploaded_numbers)
    arguments.push_back(&array_of(numbers)->shards);
  for (size_t i = 0; i < lowered.parameters.size(); ++i) {
    if (lowered.parameters[i].heir != kNone && !std::ranges::binary_search(donors, i))
      withheld.push_back(std::ssize(arguments));
    arguments.push_back(&array_of(memory_[lowered.parameters[i].value])->shards);
  }
  if (lowered.is_gated) arguments.push_back(&array_of(flight.gate)->shards);

  auto results = executable->launch(binding.devices, arguments, withheld, flight.done);
  count_region();
  donations.add(static_cast<double>(donors.size()));
  for (size_t i = 0; i < lowered.results.size(); ++i) {
    memory_[lowered.results[i].value] =
        hold({lowered.results[i].form, binding.devices, std::move(results[i])});
  }
  std::vector<std::pair<ValueId, ValueId>> heirs;
  for (const size_t i : donors) {
    const auto& [value, form, heir] = lowered.parameters[i];
    if (graph_.values[value].producer == kNone)
      heirs.emplace_back(value, lowered.results[heir].value);
  }

  if (binding.is_chain) {
    for (const auto& [input, heir] : heirs)
      flight.heirs.emplace_back(input, graph_.values[heir].recorded_as);
    if (!lowered.has_checks) return;
    flight.gate = hold({make_form({DType::kBool, {}}), binding.devices, std::move(results.back())});
    if (region != binding.last_with_checks) return;
    flight.verdict = flight.gate;
    flight.has_passed = std::make_unique<bool>();
    array_of(flight.verdict)->shards[0].download(flight.has_passed.get(), flight.done);
  } else if (lowered.has_checks) {
    bool has_passed = true;
    flight.done.wait();
    results.back()[0].download(&has_passed);
    if (has_passed) return;
    for (const auto& [input, heir] : heirs) move(input, memory_[heir]);
    throw FailedCheck();
  }
}

}  // namespace lazuli::run
