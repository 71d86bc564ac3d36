#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

/// Where this process's time went, by cause and by the user's source line. It is always kept, is
/// thread-safe, and grows only with the number of lines. `torch_lazuli.live` draws the conclusions.
namespace lazuli::explain {

/// A text that lives as long as the process, so that its address stands for it. Null if unknown.
using Label = const std::string*;

Label intern(std::string_view text);
inline std::string_view text_of(Label label) { return label ? *label : std::string_view(); }

enum class Cost : uint8_t {
  // The executor's time. The subject is the op.
  kRegion,
  kLibrary,
  kFallback,
  // The host's time.
  kImmediate,  ///< runs an op that needs its data at once
  kUpload,
  kRepeatedUpload,  ///< of a tensor that was uploaded in this step or the last, and is unchanged
  kDownload,
  kCompileWait,
  kCut,        ///< the subject is its cause
  kRecompile,  ///< probes, plans and compiles a graph like an earlier one; the subject says how not
  kGrowth,     ///< takes no time of its own: a `cat` makes a tensor longer than it ever was
  // The overlap of host and device that is lost to a wait for data.
  kImmediateWait,
  kEarlyRead,    ///< the step went on afterwards
  kExtraRead,    ///< it was not the step's first
  kClosingRead,  ///< it ended the step
  kPause,  ///< all the reads between an update and the next step, which are also charged above
  // The device's idle time during a collective.
  kLateRank,  ///< the subject is the rank that came last; none if this one did not wait
  kExchange,
  // Its idle time while the host is busy. The subject is where a sampler found the host.
  kSetUp,  ///< a long pause before the first step
  kLoader,
  kStallBeforeUpload,
  kStall,
};

std::string_view name_of(Cost cost);

struct Entry {
  Cost cost;
  Label line = nullptr;
  Label subject = nullptr;

  bool operator==(const Entry&) const = default;
};

struct Amount {
  int64_t count = 0;
  double seconds = 0;
  int64_t bytes = 0;
};

struct Example {
  std::string text;
  Label line = nullptr;
};

struct Tally {
  Amount amount;
  double peak = 0;  ///< the seconds of the largest single charge
  int64_t first_step = 0;
  int64_t last_step = 0;
  std::vector<Example> examples;  ///< the first few that differ
};

using Charge = std::pair<Entry, Amount>;

void charge(const Entry& entry, const Amount& amount);
void add_example(const Entry& entry, Example example);

/// The executor begins a job, and ends it with what its instructions took.
void device_starts();
void device_stops(std::span<const Charge> charges);
/// For how long the executor has been running jobs, in all.
double device_time();
/// For how long it has been idle during collectives that are over, in all.
double collective_time();
/// For how long it has now been idle, counted from `start` at the earliest.
double device_idle_since(double start);

/// Consecutive steps; one each until there are too many to keep.
struct Steps {
  int64_t count = 0;
  double seconds = 0;
  int64_t compiles = 0;  ///< the new graphs and compiled programs that they took on
};

void count_compile();
void end_step();
int64_t step_count();

struct Figures {
  double seconds = 0;  ///< from the first use of the device to the last
  double first_step_seconds = 0;
  double device_seconds = 0;
  std::vector<std::pair<Entry, Tally>> tallies;
  std::vector<Steps> steps;
};

Figures figures();
/// Starts afresh, from now.
void reset();

}  // namespace lazuli::explain
