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
  return node.may_fail && op->name.starts_with("aten::") && !lower::has_lowering(*op);
}

}  // namespace

Stopwatch::Stopwatch() : start_(now()), lap_start_(start_) { device_starts(); }

Stopwatch::~Stopwatch() {
  device_stops(charges_);
  timeline::add("run", "step", start_);
}

void Stopwatch::skip_to(double time) {
  start_ = std::max(start_, time);
  lap_start_ = std::max(lap_start_, time);
}

void Stopwatch::lap(const plan::Program& program, const plan::Instruction& instruction) {
  static const std::string kRegion = "xla_region", kLoop = "fused_loop";
  const std::vector<Node>& nodes = program.graph->nodes;
  const Node& first = nodes[instruction.nodes[0]];
  const bool is_region = instruction.region != kNone;
  const std::string& name = is_region ? kRegion : instruction.loop ? kLoop : first.call->op->name;
  const Cost cost = is_region                     ? Cost::kRegion
                    : is_fallback(program, first) ? Cost::kFallback
                                                  : Cost::kLibrary;
  const size_t ops = instruction.nodes.size();
  // Fused ops cannot be told apart, so they share their time evenly.
  const double seconds = now() - lap_start_;
  for (const NodeId id : instruction.nodes) {
    add({cost, nodes[id].source_line, &name}, seconds / static_cast<double>(ops));
  }
  if (!timeline::is_on()) {
    lap_start_ += seconds;
    return;
  }
  const std::string extent = ops > 1 ? concat(ops, " ops from ", first.call->op->name, " at ") : "";
  timeline::add(name_of(cost), name, lap_start_, extent + std::string(text_of(first.source_line)));
  lap_start_ = now();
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
