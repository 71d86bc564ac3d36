#include "run/pipeline.h"

#include <algorithm>
#include <ranges>

#include "run/host/memory.h"

namespace lazuli::run {
namespace {

/// A job in the pipeline must not keep the next from taking its buffers.
void count_flights(const Job& job, int change) {
  for (const ValuePtr& value : job.values) {
    if (value) value->flights += change;
  }
}

}  // namespace

const Flight* Pipeline::last_with_checks() const {
  for (const Entry& entry : std::views::reverse(entries_)) {
    if (entry.flight.verdict) return &entry.flight;
  }
  return nullptr;
}

bool Pipeline::admits(const compile::Binding& binding) const {
  return last_with_checks() == nullptr || binding.is_gated;
}

c10::Storage Pipeline::gate_for(const compile::Binding& binding) {
  if (!binding.is_gated) return {};
  if (const Flight* flight = last_with_checks()) return flight->verdict;
  if (!open_gate_) *static_cast<bool*>((open_gate_ = allocate(1)).mutable_data()) = true;
  return open_gate_ = to_devices(open_gate_, make_form({DType::kBool, {}}), binding.devices);
}

void Pipeline::note(const compile::Binding& binding) {
  const bool has_checks = binding.last_with_checks != kNone;
  jobs_since_checks_ = has_checks ? 0 : std::min(jobs_since_checks_ + 1, kRemembered);
}

void Pipeline::add(Entry entry) {
  count_flights(entry.job, 1);
  entries_.push_back(std::move(entry));
}

Pipeline::Entry Pipeline::take() {
  if (const Entry& oldest = entries_.front(); !oldest.cause) {
    try {
      oldest.flight.done.wait();
      if (oldest.flight.has_passed && !*oldest.flight.has_passed)
        take_back(std::make_exception_ptr(FailedCheck()), /*is_of_device=*/false);
    } catch (const pjrt::Error& error) {
      take_back(translated(error), /*is_of_device=*/true);
    }
  }
  Entry entry = std::move(entries_.front());
  entries_.pop_front();
  count_flights(entry.job, -1);
  return entry;
}

void Pipeline::take_back(const std::exception_ptr& cause, bool is_of_device) {
  for (Entry& entry : std::views::reverse(entries_)) {
    entry.cause = cause;
    entry.is_of_device = is_of_device;
    try {
      entry.flight.done.wait();
    } catch (const pjrt::Error& error) {
      entry.cause = translated(error);
      entry.is_of_device = true;
    }
    const std::vector<ValuePtr>& values = entry.job.values;
    for (const auto& [input, heir] : entry.flight.heirs)
      relocate(*values[input], entry.is_of_device ? c10::Storage() : memory_of(*values[heir]));
    for (const ValueId output : entry.job.graph->outputs) relocate(*values[output], {});
  }
}

}  // namespace lazuli::run
