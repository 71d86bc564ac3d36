#include "support/pool.h"

#include <malloc.h>
#include <pthread.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <list>
#include <mutex>
#include <new>
#include <unordered_map>
#include <utility>
#include <vector>

#include "support/arena.h"
#include "support/poison.h"

namespace lazuli::pool {
namespace {

constexpr size_t kAlignment = 64;
/// Blocks this large come from arenas. Smaller ones come from malloc, and are kept by size.
constexpr size_t kLarge = size_t{64} << 10;
constexpr size_t kArenaSize = size_t{2} << 30;
/// Keeps tensors of one size, which a loop reads side by side, out of each other's cache sets.
constexpr size_t kStagger = 5 * kAlignment;
/// Under AddressSanitizer a block starts out full of NaNs, and nothing may touch what follows it.
#if defined(__SANITIZE_ADDRESS__)
constexpr size_t kGuard = 64;
#else
constexpr size_t kGuard = 0;
#endif
constexpr uint64_t kMaxAge = 64;
constexpr size_t kGrowthPerTrim = size_t{32} << 20;

int64_t machine_memory() {
  static const int64_t bytes = [] {
    struct sysinfo info{};
    sysinfo(&info);
    return static_cast<int64_t>((info.totalram + info.totalswap) * info.mem_unit);
  }();
  return bytes;
}

/// Small blocks have eight sizes for each power of two.
size_t block_size(size_t bytes) {
  const size_t unit =
      bytes >= kLarge ? kAlignment : std::max(kAlignment, std::bit_floor(bytes) / 8);
  const size_t size = std::max(unit, (bytes + unit - 1) / unit * unit);
  return size >= kLarge ? size + kStagger : size;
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
    const size_t size = block_size(bytes + kGuard);
    const std::scoped_lock lock(mutex_);
    void* data = size >= kLarge ? take_large(size) : take_small(size);
    used_ += size;
    peak_ = std::max(peak_, used_);
    if constexpr (kGuard > 0) {
      ASAN_POISON_MEMORY_REGION(data, size);
      ASAN_UNPOISON_MEMORY_REGION(data, bytes);
      std::memset(data, 0xff, bytes);
    }
    return data;
  }

  bool give_back(void* data) {
    const std::scoped_lock lock(mutex_);
    const auto block = sizes_.find(data);
    if (block == sizes_.end()) return false;
    const size_t size = block->second;
    used_ -= size;
    ASAN_POISON_MEMORY_REGION(data, size);
    if (size < kLarge) {
      idle_[size].blocks.push_back(data);
    } else {
      sizes_.erase(block);
      std::ranges::find_if(arenas_, [&](const Arena& arena) {
        return arena.contains(data);
      })->give_back(data, size);
    }
    return true;
  }

  void age() {
    const std::scoped_lock lock(mutex_);
    // A model that moves here leaves its CPU tensors' memory with malloc, which would keep it.
    if (peak_ > trimmed_peak_ + kGrowthPerTrim) {
      trimmed_peak_ = peak_;
      malloc_trim(0);
    }
    if (++programs_ % kMaxAge == 0) trim();
  }

  void release_idle() {
    const std::scoped_lock lock(mutex_);
    trim();
    trim();  // Nothing has been used since the first.
    malloc_trim(0);
  }

  Reserve reserve() {
    const std::scoped_lock lock(mutex_);
    const size_t bytes = reserved();
    return {static_cast<int64_t>(bytes), static_cast<int64_t>(std::max(bytes, peak_reserved_))};
  }

  void reset_peaks() {
    const std::scoped_lock lock(mutex_);
    peak_ = used_;
    peak_reserved_ = 0;
  }

  Use use() {
    const std::scoped_lock lock(mutex_);
    return {static_cast<int64_t>(used_), static_cast<int64_t>(peak_), machine_memory()};
  }

 private:
  struct Idle {
    std::vector<void*> blocks;
    size_t fewest = 0;  ///< since the last trim, so this many were not needed
  };

  size_t reserved() const {
    size_t bytes = small_bytes_;
    for (const Arena& arena : arenas_) bytes += arena.touched();
    return bytes;
  }

  /// Gives back what was not needed since the last call.
  void trim() {
    peak_reserved_ = std::max(peak_reserved_, reserved());
    for (Arena& arena : arenas_) arena.trim();
    for (auto& [size, idle] : idle_) {
      const auto unused = idle.blocks.begin() + static_cast<int64_t>(idle.fewest);
      std::for_each(idle.blocks.begin(), unused, [&](void* data) {
        sizes_.erase(data);
        std::free(data);
      });
      idle.blocks.erase(idle.blocks.begin(), unused);
      small_bytes_ -= size * idle.fewest;
      idle.fewest = idle.blocks.size();
    }
  }

  void* take_small(size_t size) {
    Idle& idle = idle_[size];
    if (idle.blocks.empty()) {
      void* data = std::aligned_alloc(kAlignment, size);
      if (data == nullptr) throw std::bad_alloc();
      small_bytes_ += size;
      return note(data, size);
    }
    void* data = idle.blocks.back();
    idle.blocks.pop_back();
    idle.fewest = std::min(idle.fewest, idle.blocks.size());
    return data;
  }

  void* take_large(size_t size) {
    // A system that overcommits would grant it, and kill the process as it is filled.
    if (std::cmp_greater(size, machine_memory())) throw std::bad_alloc();
    for (Arena& arena : arenas_) {
      if (void* data = arena.take(size)) return note(data, size);
    }
    peak_reserved_ = std::max(peak_reserved_, reserved());
    arenas_.remove_if([](const Arena& arena) { return arena.is_unused(); });
    try {
      arenas_.emplace_back(std::max(size, kArenaSize));
    } catch (const std::bad_alloc&) {  // Address space may be limited.
      arenas_.emplace_back(size);
    }
    return note(arenas_.back().take(size), size);
  }

  void* note(void* data, size_t size) {
    sizes_[data] = size;
    return data;
  }

  std::mutex mutex_;
  std::unordered_map<void*, size_t> sizes_;
  std::unordered_map<size_t, Idle> idle_;
  std::list<Arena> arenas_;
  size_t used_ = 0, peak_ = 0, trimmed_peak_ = 0;
  size_t small_bytes_ = 0;    ///< of the small blocks, idle or not
  size_t peak_reserved_ = 0;  ///< up to the last time that it could fall
  uint64_t programs_ = 0;
};

}  // namespace

void* take(size_t bytes) { return Pool::get().take(bytes); }
bool give_back(void* data) { return Pool::get().give_back(data); }
void age() { Pool::get().age(); }
void release_idle() { Pool::get().release_idle(); }
Use use() { return Pool::get().use(); }
Reserve reserve() { return Pool::get().reserve(); }
void reset_peaks() { Pool::get().reset_peaks(); }

}  // namespace lazuli::pool
