#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

#include "pjrt/completion.h"
#include "run/collectives/meeting.h"
#include "run/host/job.h"

namespace lazuli::run::collectives {

/// What a member brings to a collective: one of these.
struct Contribution {
  at::Tensor data;      ///< flat, on the host
  c10::Storage memory;  ///< for a collective that runs on the devices
  std::string excuse;   ///< for having nothing
};

/// Carries out one group's collectives in order, on a thread of its own that never takes the GIL.
/// It waits for the other members without limit: Python watches `progress`, and calls `abandon`.
class Channel {
 public:
  struct Progress {
    int64_t reached = 0;  ///< how many collectives this replica has come to
    std::string latest;   ///< the last of them
    /// For how long it has been under way; nothing if it is done.
    std::optional<double> seconds;
    std::string trouble;  ///< why the connection has failed, if it has
  };

  /// It lives as long as the process.
  static Channel& open(Group group);

  const Group& group() const { return group_; }
  struct Receiver {
    /// Gets the results' memory. On the devices that is at the launch, before they are computed.
    std::function<void(std::vector<c10::Storage>)> deliver;
    /// The collective is over. If nothing was delivered, there is an error.
    std::function<void(const std::exception_ptr&)> conclude;
  };
  void post(std::shared_ptr<const Collective> collective, Contribution contribution,
            Receiver receiver);
  Progress progress();
  /// Ends the thread and lets go of the backend, once the present collective is over or has failed.
  void disconnect();

 private:
  using Clock = std::chrono::steady_clock;

  struct Task {
    std::shared_ptr<const Collective> collective;
    Contribution contribution;
    Receiver receiver;
  };

  explicit Channel(Group group) : group_(std::move(group)) {}
  void serve();
  std::optional<Task> next_task();
  void carry_out(Task task);
  void conclude_launch();

  const Group group_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<Task> queue_;
  int64_t reached_ = 0;
  std::shared_ptr<const Collective> latest_;
  std::optional<Clock::time_point> start_;
  std::string trouble_;
  bool is_disconnected_ = false;
  /// Those that the devices have not finished, the oldest first. Only the channel's thread uses it.
  std::deque<std::pair<pjrt::Completion, Receiver>> launched_;
};

/// What it says, without a C++ backtrace.
std::string message_of(const std::exception_ptr& error);

}  // namespace lazuli::run::collectives
