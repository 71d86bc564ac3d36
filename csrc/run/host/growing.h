#pragma once

#include <atomic>
#include <span>

#include "run/host/rearranged.h"

namespace lazuli::run {

/// A cache that grows by `cat`. It is a number of runs, one for each head, with room after each.
/// The next value shares the memory and is a little longer, which leaves this one as it was.
class Growing final : public Spread {
 public:
  struct Room {
    c10::Storage memory;
    Layout runs;                  ///< with the length that they may reach
    std::atomic<int64_t> filled;  ///< by the longest value, which alone may be added to
  };

  Growing(std::shared_ptr<Room> room, int64_t length) : room_(std::move(room)), length_(length) {}

  /// Whether this `cat` adds a little to a large tensor of floats.
  static bool suits(const Call& cat);
  /// Its result. The first operand covers `old`, and the second begins at `more`.
  static c10::Storage append(const Call& cat, const c10::Storage& old, const void* more);

  /// These of its `count` equal parts, with room of their own. Nothing unless all exist, and each
  /// is whole runs.
  c10::Storage select(int64_t count, std::span<const int64_t> parts) const;

  std::optional<Layout> find(Layout view) const override;
  const c10::Storage& memory() const override { return room_->memory; }
  c10::Storage plain() const override;

 private:
  /// The runs in the room, as far as they are this value's.
  Layout filled() const;

  std::shared_ptr<Room> room_;
  int64_t length_;  ///< of a run, in elements
};

}  // namespace lazuli::run
