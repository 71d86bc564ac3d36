#include "record/base/profiler.h"

#include <ATen/record_function.h>
#include <torch/csrc/autograd/profiler_kineto.h>
#include <unistd.h>

#include <algorithm>

#include "record/base/journal.h"
#include "record/base/startup.h"

namespace lazuli::record {
namespace {

struct Range : at::ObserverContext {
  double start = now();
  std::string detail;
};

std::unique_ptr<at::ObserverContext> enter(const at::RecordFunction& function) {
  auto range = std::make_unique<Range>();
  const auto inputs = function.inputs();
  if (!inputs.empty() && inputs[0].isString()) range->detail = inputs[0].toStringRef();
  return range;
}

void leave(const at::RecordFunction& function, at::ObserverContext* context) {
  if (is_forked()) return;  // Its parent's threads may have held any lock.
  const auto& range = *static_cast<const Range*>(context);
  const std::string_view name = function.name();
  if (name.starts_with("enumerate(DataLoader)") && is_started()) {
    journal::note_loader_wait(range.start);
  } else {
    timeline::add("annotation", name, range.start, range.detail);
  }
}

}  // namespace

void follow_annotations() {
  at::addGlobalCallback(at::RecordFunctionCallback(enter, leave)
                            .needsInputs(true)
                            .scopes({at::RecordScope::USER_SCOPE}));
}

ProfiledLaunch::ProfiledLaunch() {
  if (torch::profiler::impl::profilerType() != torch::profiler::impl::ActiveProfilerType::KINETO)
    return;
  recording_.emplace();
  start_ = now();
}

void ProfiledLaunch::report() {
  if (!recording_) return;
  const std::chrono::duration<double> wall = std::chrono::system_clock::now().time_since_epoch();
  const double offset = wall.count() - now();
  const auto microseconds = [&](double time) {
    return static_cast<int64_t>((std::max(time, start_) + offset) * 1e6);
  };
  const int64_t own_thread = gettid();
  for (const timeline::Span& span : recording_->take()) {
    if (span.thread == own_thread || span.category == "annotation" || span.category == "transfer" ||
        span.category == "dispatch")
      continue;
    torch::autograd::profiler::reportBackendEventToActiveKinetoProfiler(
        microseconds(span.start), microseconds(span.end), /*debug_handle=*/-1,
        at::RecordScope::FUNCTION,
        span.name.starts_with("lazuli::") ? span.name : "lazuli::" + span.name, "xla");
  }
}

}  // namespace lazuli::record
