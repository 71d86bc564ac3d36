#include "compile/structure.h"

#include <algorithm>

#include "compile/snapshot.h"
#include "plan/base/cost.h"
#include "plan/planner.h"

namespace lazuli::compile {
namespace {

constexpr size_t kMostPlans = 4;

}  // namespace

metrics::Counter& new_graphs() {
  static metrics::Counter& counter = metrics::counter("UncachedCompile");
  return counter;
}

void Structure::count(const Graph& graph) {
  occurrences_.add(graph);
  varies_ |= graph.hash != first_sizes_;
}

RunnablePtr Structure::sized(const Graph& graph, Draft* draft, bool& is_whole) const {
  RunnablePtr best;
  for (const auto& plan : std::views::reverse(plans_)) {
    if (!plan->program.fits(graph)) continue;
    std::optional<Draft> own;
    Draft* attempt = draft != nullptr && draft->runnable->plan == plan ? draft : &own.emplace(plan);
    if (!attempt->sizer.finish(graph)) {
      attempt = &own.emplace(plan);
      if (!attempt->sizer.finish_by_rewriting(graph)) continue;
    }
    is_whole = !attempt->sizer.has_lost_loops();
    if (is_whole) return attempt->runnable;
    if (!best) best = attempt->runnable;
  }
  return best;
}

bool Structure::may_plan(const Graph& graph) {
  // One that assumed a number which has changed since gives way to one that does not.
  const auto is_stale = [&](const auto& plan) {
    return std::ranges::any_of(plan->program.assumed, [&](NumberId id) {
      return occurrences_.changing[id] && !plan->target.changing[id];
    });
  };
  if (std::erase_if(plans_, is_stale) > 0) return true;
  // Replicas count occurrences differently, so what they must round alike is fused at once.
  if (graph.in_lockstep() && plans_.size() == kMostPlans) plans_.erase(plans_.begin());
  return plans_.size() < kMostPlans &&
         (is_hastened_ || graph.in_lockstep() ||
          unplanned_time_ > 2 * plan::cost::fusing(graph.nodes.size()));
}

RunnablePtr Structure::runnable_for(const std::shared_ptr<const Graph>& graph,
                                    const RunnablePtr& known, Draft* draft) {
  static metrics::Counter& plans = metrics::counter("Plans");
  static metrics::Counter& sizings = metrics::counter("Sizings");
  const bool is_known = known && known->program.fits(*graph) &&
                        (!known->plan || std::ranges::count(plans_, known->plan) > 0);
  if (is_known && known->plan) {
    const bool is_drafted = draft != nullptr && draft->runnable->plan == known->plan;
    return is_drafted && draft->sizer.finish(*graph) ? draft->runnable : known;
  }
  bool is_whole = false;
  RunnablePtr runnable = sized(*graph, draft, is_whole);
  if (runnable) ++sizings;
  if (is_whole) return runnable;

  if (may_plan(*graph)) {
    Machine machine = Machine::current();
    if (varies_) machine.disabled.insert("rolling");  // The plan of a body fits no other sizes.
    const auto plan =
        std::make_shared<const plan::Plan>(plan::make_plan(graph, occurrences_.changing, machine));
    add_to_snapshot("plan", [&] { return plan->program.to_text(); });
    ++plans;
    plans_.push_back(plan);
    unplanned_time_ = 0;
    return std::make_shared<const Runnable>(Runnable{.program = plan->program, .plan = plan});
  }
  if (!runnable) {
    runnable = is_known
                   ? known
                   : std::make_shared<const Runnable>(Runnable{
                         .program = plan::make_program(graph, plan::Strategy::kKernels,
                                                       occurrences_.changing, Machine::current())});
  }
  unplanned_time_ +=
      std::max(runnable->program.run_time, plan::cost::recording(graph->nodes.size()));
  return runnable;
}

}  // namespace lazuli::compile
