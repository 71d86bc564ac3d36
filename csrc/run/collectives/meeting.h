#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <optional>
#include <stdexcept>

#include "run/collectives/collective.h"

namespace c10d {
class Backend;
}

namespace lazuli::run::collectives {

/// Some replicas, and the connection among them.
struct Group {
  /// A counted reference. To destroy it at exit would wait for collectives that were given up.
  c10d::Backend* backend = nullptr;
  std::vector<int> ranks;      ///< the members' global ordinals
  std::vector<int> addresses;  ///< what the backend calls them
  size_t self = 0;
  int tag = 0;                 ///< keeps its messages apart from other groups' on the same backend
  bool joins_devices = false;  ///< the plugin connects the members' devices
};

/// A collective did not take place, and the members are still in step.
struct CalledOff : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// One collective's messages. Each call blocks until the other members have made theirs, and any
/// exception but `CalledOff` leaves the group unusable.
class Meeting {
 public:
  Meeting(const Group& group, const Collective& collective)
      : group_(group), collective_(collective) {}

  /// Waits for all members, and checks that they make the same call and that none has an `excuse`
  /// for coming without data. Gives the rank that came last, unless that was this one.
  std::optional<int> convene(const std::string& excuse);
  /// What the plugin calls the devices of the members who have convened.
  Shape device_ids() const;
  /// Gives what comes back for `data`, which it may overwrite. Both are flat.
  at::Tensor exchange(const at::Tensor& data) const;

 private:
  /// What each member tells each other one first.
  struct Greeting {
    uint64_t signature;
    int64_t has_excuse;
    int64_t story_bytes;
    int64_t piece_bytes;  ///< of an all-to-all
    int64_t device_id;
  };

  std::optional<int> swap(const std::vector<at::Tensor>& sent,
                          const std::vector<at::Tensor>& received) const;
  [[noreturn]] void call_off(const std::string& story) const;
  bool is_small(const at::Tensor& data) const;
  at::Tensor reduce(const at::Tensor& data) const;
  at::Tensor sum_scatter(const at::Tensor& data) const;
  at::Tensor broadcast(const at::Tensor& data) const;
  at::Tensor gather(const at::Tensor& data) const;
  at::Tensor all_to_all(const at::Tensor& data) const;

  const Group& group_;
  const Collective& collective_;
  std::vector<Greeting> greetings_;
};

/// A contiguous CPU tensor in the device's memory.
at::Tensor flat_tensor(int64_t count, at::ScalarType type);

}  // namespace lazuli::run::collectives
