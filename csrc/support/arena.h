#pragma once

#include <cstddef>
#include <map>
#include <vector>

namespace lazuli {

/// A range of address space, handed out in blocks of any size. It takes the lowest that fits and
/// joins free neighbours, so the pages that it has ever touched are hardly more than were in use at
/// once. It is not thread-safe.
class Arena {
 public:
  /// Raises `std::bad_alloc` if the system refuses.
  explicit Arena(size_t size);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  /// Null if there is no room.
  void* take(size_t size);
  void give_back(void* data, size_t size);
  bool contains(const void* data) const { return data >= start_ && data < start_ + size_; }
  bool is_unused() const { return !free_.empty() && free_.begin()->second == size_; }
  /// Returns to the system the free pages that no block has had since the last call.
  void trim();
  /// The bytes that the system may have given it pages for.
  size_t touched() const;

 private:
  enum class Granule : unsigned char { kUntouched, kOld, kRecent };

  char* start_;
  size_t size_;
  std::map<size_t, size_t> free_;  ///< sizes by offset
  std::vector<Granule> granules_;
};

}  // namespace lazuli
