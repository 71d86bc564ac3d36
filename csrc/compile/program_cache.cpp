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

/// However short mappings are, the graphs of a loop must not evict each other.
constexpr size_t kKeptInShortage = 16;
constexpr size_t kMaxVariants = 8;
/// By this occurrence a loop has shown which of its numbers change.
constexpr int64_t kFirstReview = 8;
/// The swap waits for the compiler, so it leaves room for one that is slower than estimated.
constexpr double kCompileMargin = 2;

/// Among sizes that vary, those that come this often, and for this share of the steps, are steady.
constexpr int64_t kSteadyOccurrences = 32, kSteadyShare = 8;

void count_graph(bool is_new) {
  static metrics::Counter& known_graphs = metrics::counter("CachedCompile");
  ++(is_new ? new_graphs() : known_graphs);
}

plan::Program planned(const std::shared_ptr<const Graph>& graph, Strategy strategy,
                      const std::vector<bool>& changing, bool is_replayed = false) {
  static metrics::Counter& plans = metrics::counter("Plans");
  if (strategy != Strategy::kAten) ++plans;
  Machine machine = Machine::current();
  if (is_replayed) machine.cuts_repeats = false;
  plan::Program program = plan::make_program(graph, strategy, changing, machine);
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

ProgramCache::Entry& ProgramCache::count(const Graph& graph) {
  size_t capacity = settings().cache_size;
  if (take_mapping_shortage())
    capacity = std::min(capacity, std::max(entries_.size() / 2, kKeptInShortage));
  Entry& entry = entries_.touch(graph.hash, graph, capacity);
  entry.occurrences.add(graph);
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
  for (const plan::Instruction& instruction : plan::pointees(runnable.program.instructions)) {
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

void ProgramCache::review(Entry& entry, bool has_other_sizes) {
  plan::Program program = planned(entry.latest, Strategy::kTuned, entry.occurrences.changing);
  const int64_t count = entry.occurrences.count;
  const double step_time =
      std::max(program.run_time / 2, plan::cost::recording(entry.latest->nodes.size()));
  const auto steps_in = [&](double time) {
    return static_cast<int64_t>(std::ceil(time / step_time));
  };
  const double compile_time = program.compile_time;
  // A graph earns its compile by having run for as long as the compile will take.
  const int64_t earned_at = steps_in(compile_time);
  if (program.regions.empty() && !has_other_sizes) {
    entry.next_review = std::numeric_limits<int64_t>::max();
  } else if (count < earned_at && compile_time > advance_) {
    entry.next_review = earned_at;
  } else {
    if (count < earned_at) advance_ -= compile_time;
    add_variant(entry, std::move(program), count + steps_in(kCompileMargin * compile_time));
    entry.next_review = 2 * count;  // in case its assumptions stop holding
  }
}

std::optional<ProgramCache::Choice> ProgramCache::compiled(
    Entry& entry, const std::shared_ptr<const Graph>& graph, bool compile_now, bool is_replayed,
    bool has_other_sizes) {
  const int64_t count = entry.occurrences.count;
  if (count > 1) entry.latest = graph;
  Variant* variant = find_variant(entry, *graph);
  if (variant != nullptr && is_replayed && variant->runnable->program.has_pieces) variant = nullptr;
  if (variant == nullptr && compile_now) {
    const Strategy strategy =
        settings().plan == Plan::kXla ? Strategy::kEverything : Strategy::kTuned;
    variant =
        &add_variant(entry, planned(graph, strategy, entry.occurrences.changing, is_replayed), 0);
  } else if (variant == nullptr && count >= std::max(entry.next_review, kFirstReview)) {
    review(entry, has_other_sizes);
  }
  if (variant == nullptr || (!compile_now && count < variant->due)) return std::nullopt;
  if (!std::exchange(variant->announced, true)) return Choice{variant->runnable, true};
  return has_failed(*variant->runnable) ? std::nullopt : std::optional(Choice{variant->runnable});
}

ProgramCache::Choice ProgramCache::choose(const std::shared_ptr<const Graph>& graph,
                                          bool compile_now, bool is_replayed, Draft* draft) {
  Entry& entry = count(*graph);
  const int64_t count = entry.occurrences.count;
  const Plan mode = settings().plan;
  compile_now |= mode == Plan::kXla || settings().wait_for_compiler || settings().verify;
  if (mode != Plan::kAuto) {
    count_graph(count == 1);
    if (mode == Plan::kXla && (!graph->in_lockstep() || settings().device_memory)) {
      if (const auto choice = compiled(entry, graph, compile_now, is_replayed, false))
        return *choice;
    }
    if (entry.uncompiled) return {entry.uncompiled};
    auto runnable = std::make_shared<const Runnable>(
        Runnable{.program = planned(graph, Strategy::kAten, entry.occurrences.changing)});
    if (count > 1) entry.uncompiled = runnable;
    return {runnable};
  }

  // Which ops join a loop must not depend on what other sizes a replica has seen.
  Structure& structure = structures_.touch(graph->in_lockstep() ? graph->hash : graph->structure,
                                           *graph, settings().cache_size);
  if (count == 1) entry.predecessors = structure.occurrences();
  structure.count(*graph);
  count_graph(structure.occurrences() == 1);
  const bool is_steady = !structure.varies() || entry.latest || !entry.variants.empty() ||
                         (count >= kSteadyOccurrences &&
                          count * kSteadyShare >= structure.occurrences() - entry.predecessors);
  if (is_steady && !graph->in_lockstep()) {
    if (const auto choice = compiled(entry, graph, compile_now, is_replayed, structure.varies()))
      return *choice;
  }
  if (compile_now) structure.hasten();
  RunnablePtr runnable = structure.runnable_for(graph, entry.uncompiled, draft);
  if (count > 1) entry.uncompiled = runnable;
  return {std::move(runnable)};
}

std::vector<RunnablePtr> ProgramCache::compile_repeated() {
  std::vector<RunnablePtr> compiling;
  if (settings().plan != Plan::kAuto) return compiling;
  for (Structure& structure : structures_.entries()) {
    if (structure.occurrences() > 1) structure.hasten();
  }
  for (Entry& entry : entries_.entries()) {
    if (!entry.latest) continue;
    if (find_variant(entry, *entry.latest) == nullptr)
      add_variant(entry, planned(entry.latest, Strategy::kTuned, entry.occurrences.changing), 0);
    for (Variant& variant : entry.variants) {
      variant.due = 0;
      if (!std::exchange(variant.announced, true)) compiling.push_back(variant.runnable);
    }
  }
  return compiling;
}

}  // namespace lazuli::compile
