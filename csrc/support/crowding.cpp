#include "support/crowding.h"

#include <sched.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "support/parallel.h"

namespace lazuli {
namespace {

struct Crowd {
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kPatience{10};

  /// Never destroyed, because the executor outlives `main`.
  static Crowd& get() {
    static auto* crowd = new Crowd;
    return *crowd;
  }

  std::mutex mutex;
  std::condition_variable has_left;
  Clock::time_point since;
};

std::atomic<int> crowding_ops = 0;

int usable_cores() {
  static const int count = [] {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
  }();
  return count;
}

}  // namespace

bool fills_cores(int threads) { return threads == usable_cores(); }

Crowding::Crowding() : is_crowded_(usable_cores() > 1 && thread_count() >= usable_cores()) {
  if (!is_crowded_) return;
  const std::scoped_lock lock(Crowd::get().mutex);
  if (crowding_ops++ == 0) Crowd::get().since = Crowd::Clock::now();
}

Crowding::~Crowding() {
  if (!is_crowded_) return;
  std::unique_lock lock(Crowd::get().mutex);
  --crowding_ops;
  lock.unlock();
  Crowd::get().has_left.notify_all();
}

void give_way() {
  if (crowding_ops.load(std::memory_order_relaxed) == 0) return;
  Crowd& crowd = Crowd::get();
  std::unique_lock lock(crowd.mutex);
  crowd.has_left.wait_until(lock, crowd.since + Crowd::kPatience, [] { return crowding_ops == 0; });
}

}  // namespace lazuli
