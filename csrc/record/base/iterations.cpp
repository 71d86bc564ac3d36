#include "record/base/iterations.h"

#include <algorithm>
#include <deque>
#include <limits>

#include "record/base/source_line.h"

namespace lazuli::record::iterations {
namespace {

class Tracker {
 public:
  void enter(bool is_first) {
    open_.push_back({++last_serial_, is_first});
    note();
  }

  void leave() {
    if (!open_.empty()) open_.pop_back();
    note();
  }

  const Nest& current() {
    if (!in_backward()) {
      horizon_ = 0;
      return open_;
    }
    if (horizon_ == 0) {
      horizon_ = next_sequence_number();
      outer_ = inner_ = {};
    }
    // A node that accumulates into `grad` has the highest number, and runs right after its source.
    const uint64_t number = running_sequence_number();
    if (number < horizon_) outer_ = nest_of(number);
    if (number != std::numeric_limits<uint64_t>::max()) inner_ = nest_of(number);
    joined_ = outer_;
    for (const Nest* nest : {&inner_, &open_}) {
      for (const Iteration& each : *nest) {
        if (std::ranges::count(joined_, each) == 0) joined_.push_back(each);
      }
    }
    return joined_;
  }

 private:
  /// Autograd's nodes from this sequence number on were made in these iterations.
  struct Stretch {
    uint64_t first;
    Nest nest;
  };

  void note() {
    constexpr size_t kRemembered = 1 << 17;
    const uint64_t next = next_sequence_number();
    if (!stretches_.empty() && stretches_.back().first == next) stretches_.pop_back();
    if (stretches_.size() == kRemembered) stretches_.pop_front();
    stretches_.push_back({next, open_});
  }

  const Nest& nest_of(uint64_t number) const {
    static const Nest kOutside;
    const auto after = std::ranges::upper_bound(stretches_, number, {}, &Stretch::first);
    return after == stretches_.begin() ? kOutside : after[-1].nest;
  }

  uint64_t last_serial_ = 0;
  Nest open_;
  std::deque<Stretch> stretches_;
  /// The first sequence number that was given out in this backward pass, as a reentrant checkpoint
  /// does for a backward pass of its own; 0 outside one.
  uint64_t horizon_ = 0;
  Nest outer_, inner_, joined_;
};

/// Most threads never run a loop, and should not pay for a tracker at each op.
thread_local bool has_looped = false;
thread_local Tracker tracker;

}  // namespace

void enter(bool is_first) {
  has_looped = true;
  tracker.enter(is_first);
}

void leave() { tracker.leave(); }

const Nest& current() {
  static const Nest kNoLoop;
  return has_looped ? tracker.current() : kNoLoop;
}

bool is_repeating(const Nest& nest) { return !std::ranges::all_of(nest, &Iteration::is_first); }

}  // namespace lazuli::record::iterations
