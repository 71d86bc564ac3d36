#include "compile/compiler.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <utility>

#include "compile/disk_cache.h"
#include "compile/mappings.h"
#include "compile/snapshot.h"
#include "support/error.h"
#include "support/hash.h"
#include "support/metrics.h"
#include "support/settings.h"
#include "support/thread.h"
#include "support/timeline.h"

namespace lazuli::compile {
namespace {

using ExecutablePtr = std::shared_ptr<pjrt::Executable>;

/// The compiles that were requested last, finished or not.
class MemoryCache {
 public:
  const Compiled* find(const Hash& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    newest_first_.splice(newest_first_.begin(), newest_first_, found->second);
    return &found->second->second;
  }

  void add(const Hash& key, Compiled compiled, size_t capacity) {
    index_[key] = newest_first_.emplace(newest_first_.begin(), key, std::move(compiled));
    while (index_.size() > capacity) erase(newest_first_.back().first);
  }

  void erase(Hash key) {
    if (const auto entry = index_.extract(key)) newest_first_.erase(entry.mapped());
  }

  size_t size() const { return index_.size(); }

 private:
  using Entries = std::list<std::pair<Hash, Compiled>>;
  Entries newest_first_;
  std::unordered_map<Hash, Entries::iterator, Hash::Hasher> index_;
};

struct Job {
  Hash key;
  std::string stablehlo;
  pjrt::Target target;
  std::promise<ExecutablePtr> result;
};

struct State {
  std::atomic<const pjrt::Client*> client = nullptr;

  std::mutex mutex;
  std::condition_variable has_jobs;
  std::deque<Job> jobs;
  MemoryCache memory;
  pjrt::Flags flags;
  std::vector<std::string> warnings;
  size_t warnings_taken = 0;
  int threads = 0;
  int compiling = 0;  ///< how many of them are busy
  bool is_abandoned = false;

  std::mutex disk_mutex;
  /// Set before there is any thread.
  std::optional<DiskCache> disk;
};

/// Never destroyed, because the compiler's threads outlive `main`.
State& state() {
  static auto* const instance = new State;
  return *instance;
}

/// Trouble with the disk cache becomes a warning. Each is given once, and there are only a few.
template <class Action>
void try_disk_cache(const Action& action) {
  constexpr size_t kMaxWarnings = 8;
  try {
    const std::lock_guard lock(state().disk_mutex);
    action(*state().disk);
  } catch (const std::exception& error) {
    const std::string message =
        concat("The persistent compile cache was bypassed: ", error.what(), ".");
    const std::lock_guard lock(state().mutex);
    std::vector<std::string>& warnings = state().warnings;
    if (warnings.size() < kMaxWarnings && std::ranges::count(warnings, message) == 0) {
      warnings.push_back(message);
    }
  }
}

ExecutablePtr compile(const Job& job) {
  const metrics::Timer timer(metrics::metric("CompileTime", metrics::Unit::kNanoseconds));
  const timeline::Scope span("compile", "compile");
  return client()->compile(job.stablehlo, job.target);
}

ExecutablePtr load_or_compile(const Job& job) {
  Hash key = job.key;
  key.add(client()->fingerprint(job.target));

  ExecutablePtr executable;
  try_disk_cache([&](const DiskCache& disk) {
    if (const auto bytes = disk.load(key)) executable = client()->deserialize(*bytes, job.target);
  });
  ++metrics::counter(executable ? "PersistentCacheHit" : "PersistentCacheMiss");
  if (executable) return executable;

  executable = compile(job);
  try_disk_cache([&](DiskCache& disk) {
    if (!disk.read_only()) disk.store(key, executable->serialize());
  });
  return executable;
}

Job next_job() {
  State& s = state();
  std::unique_lock lock(s.mutex);
  s.has_jobs.wait(lock, [&] { return !s.jobs.empty(); });
  Job job = std::move(s.jobs.front());
  s.jobs.pop_front();
  ++s.compiling;
  return job;
}

void serve() {
  State& s = state();
  while (true) {
    Job job = next_job();
    ExecutablePtr executable;
    std::exception_ptr error;
    try {
      executable = s.disk && !client()->is_deviceless() ? load_or_compile(job) : compile(job);
    } catch (...) {
      error = std::current_exception();
    }
    const bool is_crowded = check_mappings();
    // Whoever sees the result also sees that the compiler is idle, and that a failure is forgotten.
    const std::lock_guard lock(s.mutex);
    --s.compiling;
    if (is_crowded) s.memory = {};  // The programs in use keep their executables.
    if (error) {
      s.memory.erase(job.key);
      job.result.set_exception(error);
    } else {
      job.result.set_value(std::move(executable));
    }
  }
}

/// In device memory a step waits for its compiles. Otherwise it runs beside them, and needs the
/// cores.
int most_compile_threads() {
  constexpr unsigned kMost = 8;
  return settings().device_memory
             ? static_cast<int>(std::clamp(std::thread::hardware_concurrency(), 2U, kMost))
             : 1;
}

void cancel(Job& job) {
  job.result.set_exception(std::make_exception_ptr(
      std::runtime_error("The compile was abandoned because the process is exiting.")));
}

}  // namespace

void start(const pjrt::Plugin& plugin) {
  const std::lock_guard lock(state().mutex);
  if (!client()) state().client = new pjrt::Client(plugin);
}

const pjrt::Client* client() { return state().client; }

Compiled request(std::string stablehlo, pjrt::Target target) {
  if (!client()) fail("A compile was requested before the PJRT plugin was loaded.");
  add_to_snapshot("mlir", [&] { return stablehlo; });
  const size_t capacity = settings().cache_size;
  Job job{.stablehlo = std::move(stablehlo), .target = std::move(target)};
  job.key.add(job.stablehlo);
  job.key.add(job.target.devices);
  job.key.add(static_cast<uint64_t>(job.target.replicas));
  job.key.add(static_cast<uint64_t>(job.target.threads));
  job.key.add(static_cast<uint64_t>(job.target.is_deterministic));
  Compiled compiled = job.result.get_future().share();

  State& s = state();
  const std::lock_guard lock(s.mutex);
  job.target.flags = s.flags;
  for (const auto& [name, value] : s.flags) job.key.add(concat(name, '=', value));
  if (const Compiled* cached = s.memory.find(job.key)) return *cached;
  if (s.is_abandoned) {
    cancel(job);
    return compiled;
  }
  if (s.compiling + std::ssize(s.jobs) >= s.threads && s.threads < most_compile_threads()) {
    start_background_thread("lazuli-compile", serve);
    ++s.threads;
  }
  s.memory.add(job.key, compiled, capacity);
  s.jobs.push_back(std::move(job));
  s.has_jobs.notify_one();
  return compiled;
}

void set_flags(pjrt::Flags flags) {
  // Whether a flag exists, only a compile can tell.
  client()->compile("func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }",
                    {.devices = {client()->device_id(0)}, .flags = flags});
  const std::lock_guard lock(state().mutex);
  state().flags = std::move(flags);
}

size_t cached_programs() {
  const std::lock_guard lock(state().mutex);
  return state().memory.size();
}

void use_disk_cache(const std::string& folder, bool read_only) {
  if (folder.empty()) fail("The persistent compile cache needs the path of a folder.");
  const std::lock_guard lock(state().mutex);
  if (state().threads > 0) {
    fail("The persistent compile cache must be initialized before anything is compiled.");
  }
  state().disk.emplace(folder, read_only);
}

std::vector<std::string> take_warnings() {
  State& s = state();
  const std::lock_guard lock(s.mutex);
  const auto taken = static_cast<ptrdiff_t>(std::exchange(s.warnings_taken, s.warnings.size()));
  return {s.warnings.begin() + taken, s.warnings.end()};
}

bool abandon() {
  State& s = state();
  const std::lock_guard lock(s.mutex);
  s.is_abandoned = true;
  for (Job& job : s.jobs) cancel(job);
  s.jobs.clear();
  return s.compiling > 0;
}

}  // namespace lazuli::compile
