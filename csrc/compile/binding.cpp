#include "compile/binding.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "compile/compiler.h"
#include "support/settings.h"

namespace lazuli::compile {
namespace {

constexpr size_t kMaxBindings = 32;

std::vector<int> indices_behind(int index) {
  std::vector<int> indices(settings().spmd && index == 0 ? client()->device_count() : 1);
  std::iota(indices.begin(), indices.end(), index);
  return indices;
}

pjrt::Target target_of(const lower::DeviceRegion& lowered, const Shape& device_ids) {
  pjrt::Target target;
  for (const int64_t device : lowered.devices) target.devices.push_back(device_ids[device]);
  if (std::ranges::any_of(lowered.results, &lower::DeviceRegion::Result::is_free)) {
    for (const auto& result : lowered.results) target.free_results.push_back(result.is_free);
    if (lowered.has_checks) target.free_results.push_back(false);
  }
  return target;
}

void adopt_shardings(lower::DeviceRegion& lowered, const pjrt::Executable& executable) {
  std::vector<Sharding> chosen = executable.result_shardings();
  for (size_t i = 0; i < lowered.results.size(); ++i) {
    auto& [value, form, is_free] = lowered.results[i];
    if (is_free) form = make_form(form->type, std::move(chosen.at(i)));
  }
}

Hash key_of(const plan::Program& program, const std::vector<FormPtr>& forms) {
  Hash key;
  for (const ValueId input : program.graph->inputs)
    key.add(forms[input] ? forms[input]->hash : Hash());
  return key;
}

}  // namespace

std::vector<pjrt::Device*> devices_behind(int index) {
  std::vector<pjrt::Device*> devices;
  for (const int each : indices_behind(index)) devices.push_back(&client()->device(each));
  return devices;
}

Bindings::Bindings(int device) : devices_(devices_behind(device)) {
  for (const int each : indices_behind(device)) device_ids_.push_back(client()->device_id(each));
}

std::shared_ptr<const Binding> Bindings::peek(const plan::Program& program,
                                              const std::vector<FormPtr>& forms) const {
  const auto found = known_.find(key_of(program, forms));
  return found == known_.end() ? nullptr : found->second;
}

std::shared_ptr<const Binding> Bindings::find(const plan::Program& program,
                                              std::vector<FormPtr> forms, bool follows_checks) {
  const Hash key = key_of(program, forms);
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  if (known_.size() == kMaxBindings) known_.clear();
  std::shared_ptr<const Binding>& binding = known_[key];
  try {
    binding = std::make_shared<const Binding>(bind(program, std::move(forms), follows_checks));
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    error_ = std::current_exception();
  }
  return binding;
}

std::exception_ptr Bindings::take_error() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(error_, nullptr);
}

Binding Bindings::bind(const plan::Program& program, std::vector<FormPtr> forms,
                       bool follows_checks) const {
  Binding binding{.devices = devices_,
                  .is_chain = program.has_only_regions() && !settings().verify};
  binding.is_gated =
      binding.is_chain &&
      (follows_checks || std::ranges::any_of(program.regions, &lower::Region::has_checks));
  forms.resize(program.graph->values.size());
  std::vector<Compiled> compiles;
  for (int32_t i = 0; i < std::ssize(program.instructions); ++i) {
    const plan::Instruction& instruction = *program.instructions[i];
    if (instruction.region == kNone) continue;
    const lower::Region& region = program.regions[instruction.region];
    lower::DeviceRegion lowered = lower::lower_device_region(
        {*program.graph, instruction.nodes, i, program.values, program.target, region}, forms,
        std::ssize(devices_),
        {.may_replace_inputs = std::cmp_greater_equal(i, program.first_safe),
         .is_gated = binding.is_gated});
    if (binding.is_chain && lowered.has_checks) binding.last_with_checks = instruction.region;
    pjrt::Target target = target_of(lowered, device_ids_);
    target.is_deterministic = std::ranges::any_of(program.graph->nodes, &Node::is_deterministic);
    compiles.push_back(request(std::exchange(lowered.stablehlo, {}), target));
    // Only the partitioner's choices keep the next region from being compiled at the same time.
    if (!target.free_results.empty()) adopt_shardings(lowered, *compiles.back().get());
    for (const auto& parameter : lowered.parameters) forms[parameter.value] = parameter.form;
    for (const auto& result : lowered.results) forms[result.value] = result.form;
    binding.regions.push_back({std::move(lowered)});
  }
  for (size_t i = 0; i < compiles.size(); ++i) binding.regions[i].executable = compiles[i].get();
  return binding;
}

}  // namespace lazuli::compile
