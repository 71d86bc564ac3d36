#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "explain/cut.h"
#include "explain/ledger.h"

namespace lazuli::explain {

/// The host's wait for data that the device had yet to compute.
struct Wait {
  Label line = nullptr;
  Label op = nullptr;            ///< the op that needs the data; null for a read
  double handover = 0;           ///< the seconds in which neither side did useful work
  double overlap = 0;            ///< those in which the device worked
  uint64_t sequence_number = 0;  ///< of the next autograd node
};

/// Follows the cuts to tell where the user's steps end, and which reads come too early.
///
/// Each step may end with a read. A read is early if the step turns out to go on after it: with the
/// backward of an earlier op, with the update for an earlier backward, with more of the model in
/// inference, or with much that precedes `sync()`. It is not thread-safe.
class Pace {
 public:
  /// Whether a step ends here. `graph` is empty for a `sync()` that finds nothing pending.
  bool cut(Cut cause, const Outline& graph);
  /// Called when the wait is over.
  void waited(const Wait& wait);
  /// The same for any read, also one that launched nothing.
  void read(const Wait& wait);

 private:
  /// The first read of a step, which later cuts may show to be early.
  struct Suspect {
    Label line;
    double cost;
    uint64_t sequence_number;
    bool awaits_update;
    bool follows_update;
    size_t ops;  ///< that it launched
  };

  /// The reads since an update.
  struct Pause {
    Label line;
    double waited;
    double idle_time;  ///< the device's, in all, when the first was over
  };

  void charge_last_wait();
  void charge_pause();
  void convict(const Suspect& read);
  void judge_suspects(Cut cause, const Outline& graph);
  bool ends_step(Cut cause, const Outline& graph);
  bool is_inference(const Outline& graph) const;
  bool starts_over(const Outline& graph);

  std::optional<Pause> pause_;
  bool is_between_steps_ = false;  ///< since an update, at most metrics have been worked out
  /// Its cost is known at the next cut.
  std::optional<Wait> last_wait_;
  double last_wait_end_ = 0;
  bool last_wait_is_first_read_ = false;
  std::deque<Suspect> suspects_;
  size_t last_ops_ = 0;
  /// The graphs of this pass through the model.
  std::vector<Outline> pass_;
  bool has_read_ = false, has_launched_ = false;  ///< in this step
  bool has_stepped_ = false;                      ///< since the last `sync()`
  bool awaits_update_ = false, follows_update_ = false;
  bool has_trained_ = false, has_parameters_ = false;
};

}  // namespace lazuli::explain
