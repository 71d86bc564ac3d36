#include "support/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "support/poison.h"

namespace lazuli {
namespace {

constexpr size_t kGranule = size_t{2} << 20;

}  // namespace

Arena::Arena(size_t size)
    : start_(static_cast<char*>(
          mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
      size_(size) {
  if (start_ == MAP_FAILED) throw std::bad_alloc();
  madvise(start_, size, MADV_HUGEPAGE);
  free_[0] = size;
  granules_.resize(size / kGranule + 1);
}

Arena::~Arena() {
  ASAN_UNPOISON_MEMORY_REGION(start_, size_);  // The addresses may be mapped again.
  munmap(start_, size_);
}

void* Arena::take(size_t size) {
  const auto hole =
      std::ranges::find_if(free_, [&](const auto& range) { return range.second >= size; });
  if (hole == free_.end()) return nullptr;
  const auto [offset, room] = *hole;
  free_.erase(hole);
  if (room > size) free_[offset + size] = room - size;
  for (size_t i = offset / kGranule; i * kGranule < offset + size; ++i)
    granules_[i] = Granule::kRecent;
  return start_ + offset;
}

void Arena::give_back(void* data, size_t size) {
  const auto join_next = [&](auto range) {
    const auto next = std::next(range);
    if (next == free_.end() || next->first != range->first + range->second) return;
    range->second += next->second;
    free_.erase(next);
  };
  const auto range = free_.emplace(static_cast<char*>(data) - start_, size).first;
  join_next(range);
  if (range != free_.begin()) join_next(std::prev(range));
}

size_t Arena::touched() const {
  return kGranule * (granules_.size() - std::ranges::count(granules_, Granule::kUntouched));
}

void Arena::trim() {
  for (const auto& [offset, size] : free_) {
    for (size_t i = (offset + kGranule - 1) / kGranule; (i + 1) * kGranule <= offset + size; ++i) {
      if (granules_[i] != Granule::kOld) continue;
      madvise(start_ + i * kGranule, kGranule, MADV_DONTNEED);
      granules_[i] = Granule::kUntouched;
    }
  }
  std::ranges::replace(granules_, Granule::kRecent, Granule::kOld);
}

}  // namespace lazuli
