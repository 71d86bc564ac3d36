#include "support/metrics.h"

namespace lazuli::metrics {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, Counter> counters;
  std::map<std::string, Metric> metrics;
};

/// Never destroyed, because background threads may count while the process exits.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

}  // namespace

void Metric::add(double value) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const std::lock_guard lock(mutex_);
  ++count_;
  sum_ += value;
  if (latest_.size() == kKeptSamples) latest_.pop_front();
  latest_.emplace_back(now.count(), value);
}

Samples Metric::samples() const {
  const std::lock_guard lock(mutex_);
  return {unit_, count_, sum_, {latest_.begin(), latest_.end()}};
}

void Metric::clear() {
  const std::lock_guard lock(mutex_);
  count_ = 0;
  sum_ = 0;
  latest_.clear();
}

Counter& counter(const std::string& name) {
  const std::lock_guard lock(registry().mutex);
  return registry().counters[name];
}

Metric& metric(const std::string& name, Unit unit) {
  const std::lock_guard lock(registry().mutex);
  return registry().metrics.try_emplace(name, unit).first->second;
}

std::map<std::string, int64_t> counters() {
  const std::lock_guard lock(registry().mutex);
  std::map<std::string, int64_t> result;
  for (const auto& [name, entry] : registry().counters) {
    if (const int64_t value = entry.load(); value != 0) result.emplace(name, value);
  }
  return result;
}

std::map<std::string, Samples> metrics() {
  const std::lock_guard lock(registry().mutex);
  std::map<std::string, Samples> result;
  for (const auto& [name, entry] : registry().metrics) {
    if (Samples taken = entry.samples(); taken.count > 0) result.emplace(name, std::move(taken));
  }
  return result;
}

void clear_counters() {
  const std::lock_guard lock(registry().mutex);
  for (auto& [name, entry] : registry().counters) entry = 0;
}

void clear_metrics() {
  const std::lock_guard lock(registry().mutex);
  for (auto& [name, entry] : registry().metrics) entry.clear();
}

}  // namespace lazuli::metrics
