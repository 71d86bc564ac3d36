#include "compile/program_cache.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "compile/mappings.h"
#include "compile/runnable.h"
#include "compile/snapshot.h"
#include "plan/base/cost.h"
#include "support/metrics.h"
#include "support/settings.h"

namespace lazuli::compile {
namespace {

using plan::Strategy;

constexpr size_t kMaxTotalNodes = 1 << 17;
/// However short mappings are, the graphs of a loop must not evict each other.
constexpr size_t kKeptInShortage = 16;
constexpr size_t kMaxVariants = 8;
/// By this occurrence a loop has shown which of its numbers change.
constexpr int64_t kFirstReview = 8;
/// The swap waits for the compiler, so it leaves room for one that is slower than estimated.
constexpr double kCompileMargin = 2;

metrics::Counter& new_graphs() {
  static metrics::Counter& counter = metrics::counter("UncachedCompile");
  return counter;
}

plan::Program planned(const std::shared_ptr<const Graph>& graph, Strategy strategy,
                      const std::vector<bool>& changing) {
  plan::Program program = plan::make_program(graph, strategy, changing, Machine::current());
  add_to_snapshot("plan", [&] { return program.to_text(); });
  return program;
}

bool has_failed(const Runnable& runnable) {
  return std::ranges::any_of(runnable.executables, [](const Compiled& compiled) {
    if (compiled.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
    try {
      compiled.get();
      return false;
    } catch (const std::exception&) {
      return true;
    }
  });
}

}  // namespace

ProgramCache::Entry& ProgramCache::count(const std::shared_ptr<const Graph>& graph) {
  static metrics::Counter& known_graphs = metrics::counter("CachedCompile");
  const auto [found, is_new] = index_.try_emplace(graph->hash);
  if (is_new) {
    ++new_graphs();
    found->second =
        entries_.insert(entries_.begin(), {.hash = graph->hash,
                                           .nodes = graph->nodes.size(),
                                           .next_review = kFirstReview,
                                           .numbers = graph->numbers,
                                           .changing = std::vector<bool>(graph->numbers.size())});
    total_nodes_ += graph->nodes.size();
  } else {
    ++known_graphs;
    entries_.splice(entries_.begin(), entries_, found->second);
  }
  Entry& entry = entries_.front();
  if (++entry.occurrences > 1) entry.latest = graph;
  for (size_t i = 0; i < entry.numbers.size(); ++i) {
    if (entry.numbers[i] != graph->numbers[i]) entry.changing[i] = true;
  }
  size_t capacity = settings().cache_size;
  if (take_mapping_shortage())
    capacity = std::min(capacity, std::max(entries_.size() / 2, kKeptInShortage));
  while (entries_.size() > 1 && (entries_.size() > capacity || total_nodes_ > kMaxTotalNodes)) {
    total_nodes_ -= entries_.back().nodes;
    index_.erase(entries_.back().hash);
    entries_.pop_back();
  }
  return entry;
}

ProgramCache::Variant* ProgramCache::find_variant(Entry& entry, const Graph& graph) {
  // The newest first, since it assumes the least.
  for (Variant& variant : std::views::reverse(entry.variants)) {
    if (variant.runnable->program.fits(graph)) return &variant;
  }
  return nullptr;
}

Runnable ProgramCache::start_compiling(plan::Program program) const {
  Runnable runnable{.program = std::move(program)};
  if (settings().device_memory) runnable.bindings = std::make_unique<Bindings>(device_);
  for (const plan::Instruction& instruction : runnable.program.instructions) {
    if (instruction.region == kNone) continue;
    std::string text = std::move(runnable.program.regions[instruction.region].stablehlo);
    if (runnable.bindings) continue;
    const bool pooled = instruction.wants_threads || settings().plan == Plan::kXla;
    runnable.executables.push_back(request(
        std::move(text), {.devices = {client()->device_id(device_)},
                          .threads = pooled ? pjrt::Threads::kPool : pjrt::Threads::kCaller}));
  }
  return runnable;
}

ProgramCache::Variant& ProgramCache::add_variant(Entry& entry, plan::Program program,
                                                 int64_t due) const {
  if (!entry.variants.empty()) ++new_graphs();
  if (entry.variants.size() == kMaxVariants) entry.variants.erase(entry.variants.begin());
  return entry.variants.emplace_back(
      Variant{.runnable = std::make_shared<const Runnable>(start_compiling(std::move(program))),
              .due = due});
}

ProgramCache::RunnablePtr ProgramCache::uncompiled(Entry& entry,
                                                   const std::shared_ptr<const Graph>& graph) {
  // A graph earns its fusing by having run for longer than that takes. Replicas count occurrences
  // differently, so what they must round alike is fused at once.
  const auto has_earned = [&] {
    const double step_time =
        std::max(entry.uncompiled->program.run_time, plan::cost::recording(entry.nodes));
    return static_cast<double>(entry.occurrences - 1) * step_time >
           2 * plan::cost::fusing(entry.nodes);
  };
  const bool is_tuned = settings().plan == Plan::kAuto;
  const bool fuses = is_tuned && (graph->in_lockstep() || (entry.uncompiled && has_earned()));
  if (entry.uncompiled && entry.uncompiled->program.fits(*graph) && (entry.is_fused || !fuses))
    return entry.uncompiled;
  const Strategy strategy = fuses      ? Strategy::kFused
                            : is_tuned ? Strategy::kKernels
                                       : Strategy::kAten;
  auto runnable = std::make_shared<const Runnable>(
      Runnable{.program = planned(graph, strategy, entry.changing)});
  if (entry.occurrences > 1) entry.uncompiled = runnable;
  entry.is_fused = fuses;
  return runnable;
}

void ProgramCache::review(Entry& entry) {
  plan::Program program = planned(entry.latest, Strategy::kTuned, entry.changing);
  const double step_time = std::max(program.run_time / 2, plan::cost::recording(entry.nodes));
  const auto steps_in = [&](double time) {
    return static_cast<int64_t>(std::ceil(time / step_time));
  };
  const double compile_time = program.compile_time;

  // A graph earns its compile by having run for as long as the compile will take.
  const int64_t earned_at = steps_in(compile_time);
  if (program.regions.empty()) {
    entry.next_review = std::numeric_limits<int64_t>::max();
  } else if (entry.occurrences < earned_at && compile_time > advance_) {
    entry.next_review = earned_at;
  } else {
    if (entry.occurrences < earned_at) advance_ -= compile_time;
    add_variant(entry, std::move(program),
                entry.occurrences + steps_in(kCompileMargin * compile_time));
    entry.next_review = 2 * entry.occurrences;  // in case its assumptions stop holding
  }
}

ProgramCache::Choice ProgramCache::choose(const std::shared_ptr<const Graph>& graph,
                                          bool compile_now) {
  Entry& entry = count(graph);
  const Plan mode = settings().plan;
  if (mode != Plan::kAten && (!graph->in_lockstep() || settings().device_memory)) {
    compile_now |= mode == Plan::kXla || settings().wait_for_compiler || settings().verify;
    Variant* variant = find_variant(entry, *graph);
    if (variant == nullptr && compile_now) {
      const Strategy strategy = mode == Plan::kXla ? Strategy::kEverything : Strategy::kTuned;
      variant = &add_variant(entry, planned(graph, strategy, entry.changing), 0);
    } else if (variant == nullptr && entry.occurrences >= entry.next_review) {
      review(entry);
    }
    if (variant != nullptr && (compile_now || entry.occurrences >= variant->due)) {
      if (!std::exchange(variant->announced, true)) return {variant->runnable, true};
      if (!has_failed(*variant->runnable)) return {variant->runnable};
    }
  }
  return {uncompiled(entry, graph)};
}

std::vector<ProgramCache::RunnablePtr> ProgramCache::compile_repeated() {
  std::vector<RunnablePtr> compiling;
  if (settings().plan != Plan::kAuto) return compiling;
  for (Entry& entry : entries_) {
    if (!entry.latest || entry.latest->in_lockstep()) continue;
    if (find_variant(entry, *entry.latest) == nullptr) {
      add_variant(entry, planned(entry.latest, Strategy::kTuned, entry.changing), 0);
    }
    for (Variant& variant : entry.variants) {
      variant.due = 0;
      if (!std::exchange(variant.announced, true)) compiling.push_back(variant.runnable);
    }
  }
  return compiling;
}

}  // namespace lazuli::compile
