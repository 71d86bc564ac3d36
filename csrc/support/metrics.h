#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

/// Counters and sampled metrics, by name. All of it is thread-safe, and an entry lives as long as
/// the process, so callers keep the reference. `torch_xla.debug.metrics` formats the report.
namespace lazuli::metrics {

using Counter = std::atomic<int64_t>;

enum class Unit : uint8_t { kNanoseconds, kBytes, kCount };

struct Samples {
  Unit unit = Unit::kCount;
  int64_t count = 0;
  double sum = 0;
  std::vector<std::pair<double, double>> latest;  ///< (seconds since the epoch, value)
};

class Metric {
 public:
  static constexpr size_t kKeptSamples = 1024;

  explicit Metric(Unit unit) : unit_(unit) {}
  void add(double value);
  Samples samples() const;
  void clear();

 private:
  mutable std::mutex mutex_;
  Unit unit_;
  int64_t count_ = 0;
  double sum_ = 0;
  std::deque<std::pair<double, double>> latest_;
};

Counter& counter(const std::string& name);
Metric& metric(const std::string& name, Unit unit);

/// The entries that are not at zero.
std::map<std::string, int64_t> counters();
std::map<std::string, Samples> metrics();
void clear_counters();
void clear_metrics();

/// Adds its own lifetime to a metric.
class Timer {
 public:
  explicit Timer(Metric& metric) : metric_(metric) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { metric_.add(std::chrono::duration<double, std::nano>(Clock::now() - start_).count()); }

 private:
  using Clock = std::chrono::steady_clock;
  Metric& metric_;
  Clock::time_point start_ = Clock::now();
};

}  // namespace lazuli::metrics
