#include "explain/stopwatch.h"

#include <algorithm>
#include <utility>

#include "lower/registry.h"
#include "support/clock.h"
#include "support/error.h"
#include "support/timeline.h"

namespace lazuli::explain {
namespace {

bool is_fallback(const plan::Program& program, const Node& node) {
  const Operator* op = node.call->op;
  if (std::ranges::count(program.fallbacks, op) > 0) return true;
  // Every op without a lowering may fail, which saves the look-up for nearly all others.
  return node.may_fail && op->name.starts_with("aten::") &&
         lower::find_lowering(op->family) == nullptr;
}

}  // namespace

Stopwatch::Stopwatch() : start_(now()), lap_start_(start_) { device_starts(); }

Stopwatch::~Stopwatch() {
  device_stops(charges_);
  timeline::add("run", "step", start_);
}

void Stopwatch::lap(const plan::Program& program, std::span<const plan::Step> steps) {
  const std::vector<Node>& nodes = program.graph->nodes;
  const Node& first = nodes[steps[0].nodes[0]];
  const double seconds = now() - lap_start_;
  const bool is_traced = timeline::is_on();
  if (steps[0].region == kNone) {
    const Cost cost = is_fallback(program, first) ? Cost::kFallback : Cost::kLibrary;
    const std::string& op = first.call->op->name;
    add({cost, first.source_line, &op}, seconds);
    if (is_traced) timeline::add(name_of(cost), op, lap_start_, text_of(first.source_line));
  } else {
    // The ops of a region cannot be told apart, so they share its time evenly.
    size_t ops = 0;
    for (const plan::Step& step : steps) ops += step.nodes.size();
    for (const plan::Step& step : steps) {
      for (const NodeId id : step.nodes) {
        add({Cost::kRegion, nodes[id].source_line}, seconds / static_cast<double>(ops));
      }
    }
    if (is_traced) {
      timeline::add(
          "region", "xla_region", lap_start_,
          concat(ops, " ops from ", first.call->op->name, ' ', text_of(first.source_line)));
    }
  }
  lap_start_ = is_traced ? now() : lap_start_ + seconds;
}

void Stopwatch::add(const Entry& entry, double seconds) {
  if (charges_.empty() || charges_.back().first != entry) charges_.emplace_back(entry, Amount());
  ++charges_.back().second.count;
  charges_.back().second.seconds += seconds;
}

CollectiveWatch::CollectiveWatch(std::string_view name, Label line)
    : name_(name), line_(line), start_(now()), device_time_(device_time()) {}

void CollectiveWatch::met(std::optional<int> late_rank) {
  const std::string rank = late_rank ? std::to_string(*late_rank) : "";
  lap({Cost::kLateRank, line_, late_rank ? intern(rank) : nullptr},
      late_rank ? "wait for rank " + rank : "wait for the other ranks");
}

void CollectiveWatch::exchanged() { lap({Cost::kExchange, line_}, name_); }

void CollectiveWatch::lap(const Entry& entry, std::string_view name) {
  timeline::add("collective", name, start_, text_of(line_));
  const double start = std::exchange(start_, now());
  const double busy_before = std::exchange(device_time_, device_time());
  const double idle = (start_ - start) - (device_time_ - busy_before);
  charge(entry, {.count = 1, .seconds = std::max(idle, 0.0)});
}

}  // namespace lazuli::explain
