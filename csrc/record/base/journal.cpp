#include "record/base/journal.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>

#include "explain/growth.h"
#include "explain/history.h"
#include "explain/pace.h"
#include "record/base/interpreter.h"
#include "record/base/source_line.h"
#include "support/error.h"
#include "support/settings.h"
#include "support/timeline.h"

namespace lazuli::record::journal {
namespace {

using explain::Cost;
using explain::Cut;
using explain::text_of;

/// A longer pause between two uses of the device is more than Python's overhead.
constexpr double kStall = 1e-3;
/// A shorter one between two transfers at one line is that line's own cost.
constexpr double kSameLoop = 100e-6;
/// Lines are kept for this many cuts after a new graph, times the new graphs so far, up to a limit.
constexpr int kAttention = 4;
constexpr int kMaxAttention = 256;
constexpr int64_t kScalarBytes = 8;
constexpr size_t kKeptSlices = 64;
/// A pause of this length before the first step is an import, or the loading of a model or data.
constexpr double kSetUp = 0.05;

struct Thread {
  /// False for a thread that only prepares batches, or logs, while another one records.
  bool is_driver = gettid() == getpid();
  double last_use = 0;  ///< of the device
  /// The transfer that its last use was, if it was one.
  std::optional<explain::Entry> last_transfer;
  bool has_tensor_from_device = false;  ///< since its last op
  // Since its last cut.
  double recording_start = 0;
  double probe_seconds = 0;
  std::vector<explain::OriginPtr> slices;
  size_t used_slices = 0;   ///< those made before the last op that was recorded
  size_t slices_at_op = 0;  ///< and before the one that is being recorded
  // In the present fetch.
  Label fetching_op = nullptr;
  Label reading_line = nullptr;  ///< if it reads a number
  bool has_launched = false;
  double novelty_seconds = 0;
};

thread_local Thread thread;

struct State {
  std::mutex mutex;
  explain::History history;
  explain::Pace pace;
  explain::GrowthWatch growths;
  int new_graphs = 0;
  std::shared_ptr<const std::function<void(const CutReport&)>> observer;
};

/// Never destroyed: the observer belongs to Python, which may be gone by then.
State& state() {
  static auto* const instance = new State;
  return *instance;
}

std::atomic<int> attentive_cuts = kAttention;
std::atomic<double> last_use_by_driver = 0;
std::atomic<Label> whereabouts = nullptr;  ///< since that use

Label label_of(Cut cause) {
  static const std::array kLabels{explain::intern("sync"),     explain::intern("read"),
                                  explain::intern("detected"), explain::intern("overfull"),
                                  explain::intern("eager"),    explain::intern("replay"),
                                  explain::intern("replicas")};
  return kLabels.at(static_cast<size_t>(cause));
}

/// A tensor that moves in the backward pass is a gradient. A scalar is being read by a hook.
Label line_of_transfer(int64_t bytes) {
  if (!thread.is_driver) return nullptr;
  return bytes > kScalarBytes ? source_line() : interpreter::current_line();
}

void set_last_use(double time) {
  thread.last_use = time;
  if (!thread.is_driver) return;
  last_use_by_driver.store(time, std::memory_order_relaxed);
  whereabouts.store(nullptr, std::memory_order_relaxed);
}

void charge_idle(Cost cost, double seconds) {
  if (seconds > kSetUp && explain::step_count() == 0) cost = Cost::kSetUp;
  explain::charge({cost, interpreter::current_line(), whereabouts},
                  {.count = 1, .seconds = seconds});
}

void charge_compile_wait(Label line, double start) {
  set_last_use(now());
  explain::charge({Cost::kCompileWait, line}, {.count = 1, .seconds = thread.last_use - start});
  timeline::add("wait", "wait for the compiler", start, text_of(line));
}

/// Those of the graph that is being cut. A detected cut comes before an op, whose slices it leaves.
std::vector<explain::OriginPtr> take_slices(Cut cause) {
  std::vector<explain::OriginPtr>& slices = thread.slices;
  const auto end = cause == Cut::kDetected ? slices.begin() + thread.used_slices : slices.end();
  std::vector<explain::OriginPtr> taken(slices.begin(), end);
  slices.erase(slices.begin(), end);
  thread.used_slices = 0;
  thread.slices_at_op = slices.size();
  return taken;
}

/// Ends a pause of this thread, and charges the device's idle time in it as `cost` if it was long.
double resume(Cost cost) {
  const double time = now();
  if (time - thread.last_use > kStall && thread.last_use > 0 && thread.is_driver) {
    const double idle = explain::device_idle_since(thread.last_use);
    if (idle > kStall) charge_idle(cost, idle);
  }
  set_last_use(time);
  return time;
}

/// When a transfer began, counting the Python around it if it is one of many.
double begin_transfer(const explain::Entry& entry, Cost stall) {
  const double last_use = thread.last_use;
  const double time = resume(stall);
  if (timeline::is_on()) return time;  // Its spans must not overlap.
  return thread.last_transfer == entry && time - last_use < kSameLoop ? last_use : time;
}

void end_transfer(const explain::Entry& entry, double start, int64_t bytes) {
  set_last_use(now());
  thread.last_transfer = entry;
  if (!thread.is_driver) return;
  explain::charge(entry, {.count = 1, .seconds = thread.last_use - start, .bytes = bytes});
}

}  // namespace

void note_op() {
  thread.is_driver = true;
  const double time = resume(Cost::kStall);
  if (thread.recording_start == 0) thread.recording_start = time;
  thread.used_slices = std::exchange(thread.slices_at_op, thread.slices.size());
  thread.last_transfer.reset();
  thread.has_tensor_from_device = false;
}

bool wants_lines() {
  if (attentive_cuts.load(std::memory_order_relaxed) > 0) return true;
  return settings().needs_all_lines();
}

void note_probe(double start, bool is_news) {
  set_last_use(now());
  thread.probe_seconds += thread.last_use - start;
  if (is_news && attentive_cuts <= 0) attentive_cuts = 1;
}

void note_slice(Shape sliced, Layout layout) {
  if (thread.slices.size() == kKeptSlices) return;
  thread.slices.push_back(std::make_shared<const explain::Origin>(
      explain::Origin{interpreter::current_line(), std::move(layout), std::move(sliced)}));
}

void note_loader_wait(double start) {
  if (!thread.is_driver) return;
  charge_idle(Cost::kLoader, explain::device_idle_since(start));
  timeline::add("wait", "wait for a batch", start);
  set_last_use(now());
}

void note_compile_wait(double start) { charge_compile_wait(interpreter::current_line(), start); }

bool is_stalled() { return now() - last_use_by_driver > kStall; }

void note_whereabouts(std::string_view lines) { whereabouts = explain::intern(lines); }

void reset() {
  const std::scoped_lock lock(state().mutex);
  state().history = {};
  state().pace = {};
  state().growths = {};
  state().new_graphs = 0;
  attentive_cuts = kAttention;
  thread.last_use = 0;
  explain::reset();
}

Upload::Upload(const Layout& layout, bool is_repeated)
    : entry_{is_repeated ? Cost::kRepeatedUpload : Cost::kUpload, line_of_transfer(layout.bytes())},
      origin_(std::make_shared<const explain::Origin>(explain::Origin{entry_.line, layout})),
      // Work on what came from the device is no loader's.
      start_(begin_transfer(
          entry_, thread.has_tensor_from_device ? Cost::kStall : Cost::kStallBeforeUpload)) {}

Upload::~Upload() {
  end_transfer(entry_, start_, origin_->layout.bytes());
  timeline::add("transfer", "upload", start_, text_of(entry_.line));
}

Fetch::Fetch(int64_t bytes) : Fetch(Cost::kDownload, nullptr, bytes) {
  thread.has_tensor_from_device |= bytes > kScalarBytes;
  if (bytes <= kScalarBytes) thread.reading_line = entry_.line;
}

Fetch::Fetch(std::string_view op) : Fetch(Cost::kImmediate, explain::intern(op), 0) {}

Fetch::Fetch(Cost cost, Label op, int64_t bytes)
    : entry_{cost, op != nullptr ? source_line() : line_of_transfer(bytes), op},
      bytes_(bytes),
      start_(begin_transfer(entry_, Cost::kStall)),
      device_time_(explain::device_time()),
      collective_time_(explain::collective_time()) {
  thread.fetching_op = op;
  thread.has_launched = false;
  thread.novelty_seconds = 0;
}

void Fetch::arrived() {
  const double overlap = explain::device_time() - device_time_;
  const double in_collectives = explain::collective_time() - collective_time_;
  if (!thread.has_launched && overlap + in_collectives == 0) return;
  const double time = now();
  const double waited = time - std::exchange(start_, time) - thread.novelty_seconds;
  if (!thread.is_driver) return;
  const explain::Wait wait{.line = entry_.line,
                           .op = entry_.subject,
                           .handover = std::max(waited - overlap - in_collectives, 0.0),
                           .overlap = overlap,
                           .sequence_number = next_sequence_number()};
  const std::scoped_lock lock(state().mutex);
  if (wait.op == nullptr) state().pace.read(wait);
  if (wait.op != nullptr || thread.has_launched) state().pace.waited(wait);
}

Fetch::~Fetch() {
  thread.fetching_op = thread.reading_line = nullptr;
  end_transfer(entry_, start_, bytes_);
  const bool is_read = entry_.subject == nullptr;
  timeline::add(is_read ? "transfer" : "fallback", is_read ? "download" : text_of(entry_.subject),
                start_, text_of(entry_.line));
}

void observe_cuts(std::function<void(const CutReport&)> observer) {
  decltype(State::observer) replacement;
  if (observer) replacement = std::make_shared<decltype(observer)>(std::move(observer));
  const std::scoped_lock lock(state().mutex);
  state().observer.swap(replacement);
}

Launch::Launch(Cut cause)
    : cause_(cause),
      line_(thread.reading_line != nullptr ? thread.reading_line : interpreter::current_line()),
      stage_start_(resume(Cost::kStall)) {}

Launch::~Launch() {
  if (ends_step_) explain::end_step();
}

void Launch::found_nothing() {
  if (cause_ != Cut::kSync) return;
  const std::scoped_lock lock(state().mutex);
  ends_step_ = state().pace.cut(cause_, {});
}

void Launch::finished(const run::Job& job, explain::Outline outline,
                      const std::function<std::vector<explain::OriginPtr>()>& origins) {
  const std::shared_ptr<const Graph>& graph = job.graph;
  State& s = state();
  const std::scoped_lock lock(s.mutex);
  const explain::History::Record* record = s.history.recall(*graph);
  report_ = {.graph = graph, .is_new = record == nullptr};
  const std::vector<explain::OriginPtr> slices = take_slices(cause_);
  if (report_.is_new) {
    explain::Occurrence occurrence{graph, origins()};
    std::ranges::copy(slices, std::back_inserter(occurrence.origins));
    record = &s.history.add(std::move(occurrence));
    s.new_graphs = std::min(s.new_graphs + 1, kMaxAttention / kAttention);
    attentive_cuts = kAttention * s.new_graphs;
    explain::count_compile();
  } else if (attentive_cuts > 0) {
    --attentive_cuts;
  }
  std::optional<explain::Difference> grown;
  const auto note = [&](ValueId id) -> bool& { return job.values[id]->stems_from_cat; };
  for (const auto [line, count, bytes] : s.growths.find(*graph, note)) {
    explain::charge({Cost::kGrowth, line}, {.count = count});
    // Whatever else has changed, this alone would have made the graph new.
    if (report_.is_new && settings().compiles_each_size())
      grown = {"growth", concat("the result of aten::cat has grown to ", bytes, " bytes"), line,
               line};
  }
  if (const auto& difference = grown ? std::as_const(grown) : record->difference) {
    recompile_ = {Cost::kRecompile, difference->line != nullptr ? difference->line : line_,
                  explain::intern(difference->kind)};
    if (report_.is_new) {
      explain::add_example(*recompile_, {difference->text, difference->op_line});
      report_.difference = difference->text + ", at " + std::string(text_of(recompile_->line));
    }
  }
  outline.ops = graph->nodes.size();
  ends_step_ = s.pace.cut(cause_, outline);
}

void Launch::submitted() {
  const double seconds = now() - stage_start_;
  const double probe_seconds = std::exchange(thread.probe_seconds, 0);
  thread.has_launched = true;
  explain::charge({Cost::kCut, line_, label_of(cause_)}, {.count = 1, .seconds = seconds});
  if (report_.is_new) {
    thread.novelty_seconds += seconds;
    if (recompile_) explain::charge(*recompile_, {.count = 1, .seconds = seconds + probe_seconds});
  }
  if (const double start = std::exchange(thread.recording_start, 0); start > 0) {
    timeline::add("record", "recording", start, text_of(line_));
  }
  timeline::add("cut", report_.is_new ? "plan a new graph" : "launch", stage_start_,
                text_of(label_of(cause_)));

  std::unique_lock lock(state().mutex);
  const auto observer = state().observer;
  lock.unlock();
  if (observer) {
    report_.cause = *label_of(cause_);
    report_.op = text_of(thread.fetching_op);
    (*observer)(report_);
  }
  stage_start_ = now();
  set_last_use(stage_start_);
}

void Launch::compiled() const {
  const double seconds = now() - stage_start_;
  thread.novelty_seconds += seconds;
  if (recompile_) explain::charge(*recompile_, {.seconds = seconds});
  if (!report_.is_new) explain::count_compile();
  charge_compile_wait(line_, stage_start_);
}

}  // namespace lazuli::record::journal
