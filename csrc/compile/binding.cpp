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

/// Gives the free results the shardings that the partitioner chose.
Binding::Region compile_region(lower::DeviceRegion lowered, const Shape& device_ids) {
  pjrt::Target target;
  for (const int64_t device : lowered.devices) target.devices.push_back(device_ids[device]);
  if (std::ranges::any_of(lowered.results, &lower::DeviceRegion::Result::is_free)) {
    for (const auto& result : lowered.results) target.free_results.push_back(result.is_free);
    if (lowered.has_checks) target.free_results.push_back(false);
  }
  auto executable = request(std::exchange(lowered.stablehlo, {}), target).get();
  if (!target.free_results.empty()) {
    std::vector<Sharding> chosen = executable->result_shardings();
    for (size_t i = 0; i < lowered.results.size(); ++i) {
      auto& [value, form, is_free] = lowered.results[i];
      if (is_free) form = make_form(form->type, std::move(chosen.at(i)));
    }
  }
  return {std::move(lowered), std::move(executable)};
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

std::shared_ptr<const Binding> Bindings::find(const plan::Program& program,
                                              std::vector<FormPtr> forms) {
  Hash key;
  for (const ValueId input : program.graph->inputs)
    key.add(forms[input] ? forms[input]->hash : Hash());
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  if (known_.size() == kMaxBindings) known_.clear();
  std::shared_ptr<const Binding>& binding = known_[key];
  try {
    binding = std::make_shared<const Binding>(bind(program, std::move(forms)));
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

Binding Bindings::bind(const plan::Program& program, std::vector<FormPtr> forms) const {
  Binding binding{.devices = devices_};
  for (int32_t i = 0; i < std::ssize(program.instructions); ++i) {
    const plan::Instruction& instruction = *program.instructions[i];
    if (instruction.region == kNone) continue;
    const lower::LoweredRegion lowered{
        *program.graph, instruction.nodes, i,
        program.values, program.target,    program.regions[instruction.region]};
    const Binding::Region& region = binding.regions.emplace_back(compile_region(
        lower::lower_device_region(lowered, forms, std::ssize(devices_)), device_ids_));
    for (const auto& parameter : region.lowered.parameters) forms[parameter.value] = parameter.form;
    for (const auto& result : region.lowered.results) forms[result.value] = result.form;
  }
  return binding;
}

}  // namespace lazuli::compile
