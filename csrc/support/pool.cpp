#include "support/pool.h"

#include <pthread.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <new>
#include <unordered_map>

namespace lazuli::pool {
namespace {

constexpr size_t kAlignment = 64;
/// Blocks this large bypass malloc, whose heaps would keep them from ever being returned.
constexpr size_t kMapped = size_t{128} << 10;
constexpr size_t kSlack = size_t{32} << 20;
constexpr uint64_t kMaxAge = 64;

int64_t machine_memory() {
  static const int64_t bytes = [] {
    struct sysinfo info{};
    sysinfo(&info);
    return static_cast<int64_t>((info.totalram + info.totalswap) * info.mem_unit);
  }();
  return bytes;
}

/// Eight sizes for each power of two.
size_t size_class(size_t bytes) {
  const size_t unit = std::max(kAlignment, std::bit_floor(bytes) / 8);
  return std::max(unit, (bytes + unit - 1) / unit * unit);
}

class Pool {
 public:
  Pool() {
    pthread_atfork([] { get().mutex_.lock(); }, [] { get().mutex_.unlock(); },
                   [] { get().mutex_.unlock(); });
  }
  static Pool& get() {
    static auto* pool = new Pool;
    return *pool;
  }

  void* take(size_t bytes) {
    size_t size = size_class(bytes);
    const std::scoped_lock lock(mutex_);
    void* data = nullptr;
    for (auto list = idle_.lower_bound(size); list != idle_.end() && list->first <= size + size / 2;
         ++list) {
      if (list->second.empty()) continue;
      size = list->first;
      data = list->second.back().data;
      list->second.pop_back();
      break;
    }
    if (data == nullptr) data = grow(size);
    used_ += size;
    peak_ = std::max(peak_, used_);
    return data;
  }

  /// False if the block is not the pool's.
  bool give_back(void* data) {
    const std::scoped_lock lock(mutex_);
    const auto block = sizes_.find(data);
    if (block == sizes_.end()) return false;
    used_ -= block->second;
    idle_[block->second].push_back({data, now_});
    return true;
  }

  void age() {
    const std::scoped_lock lock(mutex_);
    if (++now_ % kMaxAge == 0) release_before(now_ - kMaxAge, 0);
  }

  Use use() {
    const std::scoped_lock lock(mutex_);
    return {static_cast<int64_t>(used_), static_cast<int64_t>(peak_), machine_memory()};
  }

 private:
  struct Idle {
    void* data;
    uint64_t since;
  };

  static void* from_system(size_t size) {
    if (size < kMapped) return std::aligned_alloc(kAlignment, size);
    void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return data == MAP_FAILED ? nullptr : data;
  }

  void* grow(size_t size) {
    const size_t allowed = std::max(peak_, used_ + size) * 5 / 4 + kSlack - size;
    if (held_ > allowed) release_before(now_, allowed);
    if (held_ > allowed) release_before(now_ + 1, allowed);
    void* data = from_system(size);
    if (data == nullptr) {
      release_before(now_ + 1, 0);
      data = from_system(size);
    }
    if (data == nullptr) throw std::bad_alloc();
    held_ += size;
    sizes_[data] = size;
    return data;
  }

  /// Releases blocks idle since before `time`, until no more than `target` bytes are held.
  void release_before(uint64_t time, size_t target) {
    for (auto& [size, list] : idle_) {
      for (; held_ > target && !list.empty() && list.front().since < time; list.pop_front()) {
        void* data = list.front().data;
        sizes_.erase(data);
        held_ -= size;
        size < kMapped ? std::free(data) : static_cast<void>(munmap(data, size));
      }
    }
  }

  std::mutex mutex_;
  std::unordered_map<void*, size_t> sizes_;
  std::map<size_t, std::deque<Idle>> idle_;
  size_t used_ = 0, peak_ = 0, held_ = 0;
  uint64_t now_ = 0;
};

}  // namespace

void* take(size_t bytes) { return Pool::get().take(bytes); }
bool give_back(void* data) { return Pool::get().give_back(data); }
void age() { Pool::get().age(); }
Use use() { return Pool::get().use(); }

}  // namespace lazuli::pool
