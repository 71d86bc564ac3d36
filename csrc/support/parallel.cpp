#include "support/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "support/metrics.h"
#include "support/spin.h"
#include "support/torch_symbol.h"

namespace lazuli {
namespace {

/// The functions are null in a build of torch without it.
struct OpenMp {
  static const OpenMp& get() {
    static const OpenMp library;
    return library;
  }

  using Start = void(void (*)(void*), void*, unsigned);
  Start* start = torch_symbol<Start>("GOMP_parallel_start");
  void (*end)() = torch_symbol<void()>("GOMP_parallel_end");
  int (*max_threads)() = torch_symbol<int()>("omp_get_max_threads");
  int (*thread_number)() = torch_symbol<int()>("omp_get_thread_num");
  int (*in_parallel)() = torch_symbol<int()>("omp_in_parallel");
  void (*set_threads)(int) = torch_symbol<void(int)>("omp_set_num_threads");
  int (*pause)(int) = torch_symbol<int(int)>("omp_pause_resource_all");
  /// Gives the number that it replaces. Only torch for x86 has MKL.
  int (*set_mkl_threads)(int) = torch_symbol<int(int)>("MKL_Set_Num_Threads_Local");
};

/// While it lives, this thread is a team of one to OpenMP, oneDNN and MKL, and they know it. Inside
/// a larger team they would divide their work among threads that they never get, or wait for those
/// at a barrier.
class Solo {
 public:
  Solo() {
    OpenMp::get().start([](void*) {}, nullptr, 1);
    alone_.emplace();
  }

  Solo(const Solo&) = delete;
  Solo& operator=(const Solo&) = delete;

  ~Solo() {
    alone_.reset();
    OpenMp::get().end();
  }

 private:
  std::optional<OneThread> alone_;
};

/// An OpenMP region, whose workers take tasks from the thread that made it. Each member is `Solo`
/// throughout, so no library that one of them calls can see the region.
class Team {
 public:
  explicit Team(int size) : members_(size), in_use_(size) {
    OpenMp::get().start([](void* team) { static_cast<Team*>(team)->serve(); }, this, 0);
    solo_.emplace();
  }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team() {
    is_over_ = true;
    call(size());
    solo_.reset();
    OpenMp::get().end();
  }

  int size() const { return static_cast<int>(members_.size()); }
  /// How many members get tasks. To end the team for a smaller one would wait for every worker.
  int in_use() const { return in_use_; }
  void use(int count) { in_use_ = count; }
  bool is_busy() const { return is_busy_; }

  void rest() { is_resting_ = true; }

  void run(int64_t count, const std::function<void(int64_t)>& task) {
    shares_ = static_cast<int>(std::min<int64_t>(count, in_use_));
    ++rounds_;
    woken_ += shares_ - 1;
    for (int64_t t = 0; t < shares_; ++t) {
      members_[t].next.store((count * t + shares_ - 1) / shares_, std::memory_order_relaxed);
      members_[t].end = (count * (t + 1) + shares_ - 1) / shares_;
    }
    open_shares_ = shares_;
    task_ = &task;
    if (is_resting_) is_resting_ = false;
    is_busy_ = true;
    call(shares_);
    work(0);
    is_busy_ = false;
    // Sleeping offers this core to a worker that lost its own in the middle of a task.
    if (!spin_until([&] { return helpers_ == 0; }, 100e-6)) {
      for (int helpers = helpers_; helpers != 0; helpers = helpers_) helpers_.wait(helpers);
    }
    if (has_failed_.exchange(false)) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  /// A thread's share of the tasks, and how often it has been called to work.
  struct alignas(64) Member {
    std::atomic<int64_t> next;
    int64_t end;
    std::atomic<uint32_t> calls;
  };

  /// Wakes the workers among the first `count` members. The others are not disturbed.
  void call(int count) {
    for (int t = 1; t < count; ++t) {
      ++members_[t].calls;
      members_[t].calls.notify_one();
    }
  }

  /// After its own share, a thread helps with the others', and writes to none that is used up.
  void work(int me) {
    for (int t = 0; t < shares_ && open_shares_ > 0; ++t) {
      Member& share = members_[(me + t) % shares_];
      while (share.next < share.end) {
        const int64_t i = share.next++;
        if (i + 1 == share.end) --open_shares_;
        try {
          if (i < share.end) (*task_)(i);
        } catch (...) {
          if (!has_failed_.exchange(true)) error_ = std::current_exception();
        }
      }
    }
  }

  void serve() {
    const int me = OpenMp::get().thread_number();
    if (me >= size()) return;
    const Solo solo;
    std::atomic<uint32_t>& calls = members_[me].calls;
    for (uint32_t answered = 0;;) {
      spin_until([&] { return calls != answered || is_resting_; }, 2e-3);
      calls.wait(answered);
      answered = calls;
      if (is_over_) return;
      ++helpers_;
      if (is_busy_) work(me);
      if (--helpers_ == 0) helpers_.notify_one();
    }
  }

  metrics::Counter& rounds_ = metrics::counter("ParallelRounds");
  metrics::Counter& woken_ = metrics::counter("WorkersWoken");
  std::vector<Member> members_;
  int in_use_;
  std::optional<Solo> solo_;
  std::exception_ptr error_;
  std::atomic<bool> has_failed_ = false, is_over_ = false, is_resting_ = false;
  // What changes in every round lies apart from what idle workers poll.
  alignas(64) const std::function<void(int64_t)>* task_ = nullptr;
  int shares_ = 0;
  std::atomic<bool> is_busy_ = false;
  std::atomic<int> open_shares_ = 0, helpers_ = 0;
};

thread_local bool retains_workers = false;
thread_local std::unique_ptr<Team> team;

}  // namespace

int thread_count() {
  if (team) return team->is_busy() ? 1 : team->in_use();
  const OpenMp& omp = OpenMp::get();
  return omp.start == nullptr || omp.in_parallel() != 0 ? 1 : omp.max_threads();
}

void set_thread_count(int count) {
  if (thread_count() == count) return;
  if (team && count <= team->size()) return team->use(count);
  team = nullptr;
  const OpenMp& omp = OpenMp::get();
  if (omp.set_threads != nullptr) omp.set_threads(count);
  if (omp.set_mkl_threads != nullptr) omp.set_mkl_threads(count);
}

OneThread::OneThread() {
  const OpenMp& omp = OpenMp::get();
  if (omp.set_threads == nullptr) return;
  threads_ = omp.max_threads();
  omp.set_threads(1);
  if (omp.set_mkl_threads != nullptr) mkl_threads_ = omp.set_mkl_threads(1);
}

OneThread::~OneThread() {
  const OpenMp& omp = OpenMp::get();
  if (omp.set_threads == nullptr) return;
  if (omp.set_mkl_threads != nullptr) omp.set_mkl_threads(mkl_threads_);
  omp.set_threads(threads_);
}

void run_in_parallel(int64_t count, const std::function<void(int64_t)>& task) {
  const int threads = count < 2 ? 1 : thread_count();
  if (threads == 1) {
    for (int64_t i = 0; i < count; ++i) task(i);
  } else if (retains_workers) {
    if (!team) team = std::make_unique<Team>(threads);
    team->run(count, task);
  } else {
    Team(threads).run(count, task);
  }
}

void retain_workers() { retains_workers = true; }

void rest_workers() {
  if (!team && thread_count() > 1) team = std::make_unique<Team>(thread_count());
  if (team) team->rest();
}

void release_workers() {
  if (!team) return;
  const int count = team->in_use();
  team = nullptr;
  set_thread_count(count);
}

void dismiss_workers() {
  constexpr int kSoftPause = 1;
  if (OpenMp::get().pause != nullptr) OpenMp::get().pause(kSoftPause);
}

}  // namespace lazuli
