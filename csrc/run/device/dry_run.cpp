#include "run/device/dry_run.h"

#include <mutex>

namespace lazuli::run::dry_run {
namespace {

std::mutex log_mutex;

Log& current_log() {
  static auto* log = new Log;
  return *log;
}

}  // namespace

void note_launch(const compile::Binding& binding, int32_t region, std::span<const size_t> donors) {
  const auto& [lowered, executable] = binding.regions[region];
  Launch launch{.executable = executable, .resident = pjrt::count_use(*binding.devices[0], 0)};
  for (const auto& result : lowered.results) launch.allocated += result.form->shard_type().bytes();
  for (const size_t i : donors)
    launch.allocated -= lowered.parameters[i].form->shard_type().bytes();
  const std::scoped_lock lock(log_mutex);
  current_log().launches.push_back(std::move(launch));
}

void note_host_op(const Operator& op) {
  const std::scoped_lock lock(log_mutex);
  current_log().host_ops.push_back(op.name);
}

Log take_log() {
  const std::scoped_lock lock(log_mutex);
  return std::exchange(current_log(), {});
}

bool computes(DType dtype, int64_t bytes) {
  constexpr int64_t kLargest = int64_t{4} << 20;
  return (is_integer(dtype) || dtype == DType::kBool) && bytes <= kLargest;
}

}  // namespace lazuli::run::dry_run
