#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "explain/cut.h"
#include "explain/difference.h"
#include "run/host/job.h"
#include "support/clock.h"

/// Tells the ledger what the host does. A source line is looked up only at a cut, a transfer or a
/// fallback, after a stall, and for each op while graphs are new. That takes the GIL, so unless it
/// says otherwise, nothing here may be called under a lock.
namespace lazuli::record::journal {

using explain::Label;

/// Called as each op begins.
void note_op();
/// Whether the op being recorded should have its source line.
bool wants_lines();
/// A call with a new signature has been probed since `start`. `is_news` says whether it will make a
/// new graph.
void note_probe(double start, bool is_news);
/// Views are no ops, yet a slice may be why shapes change. Called only if `wants_lines`.
void note_slice(Shape sliced, Layout layout);
/// The host has been waiting for a batch since `start`.
void note_loader_wait(double start);
/// It has been waiting for the compiler since `start`, outside any cut.
void note_compile_wait(double start);
/// For a sampler on another thread: whether the host has kept away from the device for a while.
bool is_stalled();
/// Where that sampler has just found the host.
void note_whereabouts(std::string_view lines);
/// Forgets all graphs and all figures.
void reset();

/// A copy to the device, for as long as it lives.
class Upload {
 public:
  Upload(const Layout& layout, bool is_repeated);
  Upload(const Upload&) = delete;
  Upload& operator=(const Upload&) = delete;
  ~Upload();

  const explain::OriginPtr& origin() const { return origin_; }

 private:
  explain::Entry entry_;
  explain::OriginPtr origin_;
  double start_;
};

/// The host takes data from the device, for as long as it lives: to read it, or to run an op on it.
class Fetch {
 public:
  explicit Fetch(int64_t bytes);
  explicit Fetch(std::string_view op);
  Fetch(const Fetch&) = delete;
  Fetch& operator=(const Fetch&) = delete;
  ~Fetch();

  /// The wait for the data is over.
  void arrived();
  Label line() const { return entry_.line; }

 private:
  Fetch(explain::Cost cost, Label op, int64_t bytes);

  explain::Entry entry_;
  int64_t bytes_;
  double start_;
  double device_time_;
  double collective_time_;
};

/// What `PT_XLA_DEBUG` and the graph dumps say about a cut.
struct CutReport {
  std::string cause;
  std::string op;  ///< that needed its data, if any
  std::shared_ptr<const Graph> graph;
  bool is_new = false;
  std::string difference;
};

/// Has `observer` called after each cut, on the thread that made it. It may be empty.
void observe_cuts(std::function<void(const CutReport&)> observer);

/// One cut. Its stages are called in this order.
class Launch {
 public:
  explicit Launch(explain::Cut cause);
  Launch(const Launch&) = delete;
  Launch& operator=(const Launch&) = delete;
  ~Launch();

  /// Nothing was pending. May be called under the session's lock.
  void found_nothing();
  /// Must be called under that lock, before the graph is planned. `origins` is called if it is new.
  void finished(const run::Job& job, explain::Outline outline,
                const std::function<std::vector<explain::OriginPtr>()>& origins);
  void submitted();
  /// The host has waited for the compiler since `submitted`.
  void compiled() const;

 private:
  explain::Cut cause_;
  Label line_;
  double stage_start_;
  bool ends_step_ = false;
  CutReport report_;
  std::optional<explain::Entry> recompile_;
};

}  // namespace lazuli::record::journal
