#include "explain/pace.h"

#include <algorithm>
#include <utility>

#include "support/clock.h"

namespace lazuli::explain {
namespace {

/// More ops than it takes to work out a metric.
constexpr size_t kSubstantial = 16;
constexpr size_t kRemembered = 256;
/// In seconds. The rest of a longer one is due to a busy machine.
constexpr double kLongestHandover = 200e-6;

bool is_forward(const Outline& graph) {
  return graph.first_parameter != 0 && !graph.has_backward && !graph.closes_with_update;
}

double idle_time() { return now() - device_time(); }

}  // namespace

void Pace::waited(const Wait& wait) {
  charge_last_wait();
  last_wait_ = wait;
  last_wait_end_ = now();
  last_wait_is_first_read_ = wait.op == nullptr && !std::exchange(has_read_, true);
}

void Pace::read(const Wait& wait) {
  if (!is_between_steps_) return;
  if (!pause_) pause_ = {.line = wait.line, .waited = 0, .idle_time = idle_time()};
  pause_->waited += wait.overlap;
}

void Pace::charge_pause() {
  if (!pause_) return;
  const Pause pause = *std::exchange(pause_, std::nullopt);
  // Instead of waiting, the host could have done what the device has since been waiting for.
  const double cost = std::min(pause.waited, idle_time() - pause.idle_time);
  charge({Cost::kPause, pause.line}, {.count = 1, .seconds = cost});
}

bool Pace::cut(Cut cause, const Outline& graph) {
  if (graph.closes_with_update || graph.has_backward || graph.ops > kSubstantial) {
    charge_pause();
    is_between_steps_ = graph.closes_with_update;
  }
  if (graph.ops > 0) charge_last_wait();
  has_launched_ |= graph.ops > 0;
  const bool is_again = starts_over(graph);
  const bool is_over = ends_step(cause, graph) || (is_again && is_inference(graph));
  if (!is_over && is_inference(graph) && has_read_ && !suspects_.empty() &&
      !suspects_.back().follows_update) {
    convict(suspects_.back());
    suspects_.pop_back();
    has_read_ = false;
  }
  judge_suspects(cause, graph);

  // Validation that leaves autograd on may read once per batch too.
  if (is_over || is_again) has_read_ = false;
  if (is_over) has_launched_ = false;
  has_stepped_ |= is_over;
  if (cause == Cut::kSync) has_stepped_ = has_read_ = false;
  if (graph.ops == 0) return is_over;
  last_ops_ = graph.ops;
  follows_update_ = graph.closes_with_update;
  awaits_update_ = !follows_update_ && (awaits_update_ || graph.has_backward);
  has_trained_ |= graph.has_backward;
  has_parameters_ |= graph.first_parameter != 0;
  return is_over;
}

void Pace::charge_last_wait() {
  if (!last_wait_) return;
  const Wait wait = *std::exchange(last_wait_, std::nullopt);
  // Without the wait, what the host has done since would have run alongside the device's work.
  const double cost =
      std::min(wait.handover, kLongestHandover) + std::min(wait.overlap, now() - last_wait_end_);
  if (!last_wait_is_first_read_) {
    const Cost kind = wait.op != nullptr ? Cost::kImmediateWait : Cost::kExtraRead;
    return charge({kind, wait.line, wait.op}, {.count = 1, .seconds = cost});
  }
  charge({Cost::kClosingRead, wait.line}, {.count = 1, .seconds = cost});
  suspects_.push_back(
      {wait.line, cost, wait.sequence_number, awaits_update_, follows_update_, last_ops_});
  if (suspects_.size() > kRemembered) suspects_.pop_front();
}

void Pace::convict(const Suspect& read) {
  charge({Cost::kClosingRead, read.line}, {.count = -1, .seconds = -read.cost});
  charge({Cost::kEarlyRead, read.line}, {.count = 1, .seconds = read.cost});
}

void Pace::judge_suspects(Cut cause, const Outline& graph) {
  if (cause != Cut::kSync && !graph.has_backward && !graph.opens_with_update) return;
  for (const Suspect& read : suspects_) {
    const bool precedes_sync = cause == Cut::kSync && &read == &suspects_.back() &&
                               !read.follows_update && !graph.has_backward &&
                               graph.ops > std::min(kSubstantial, read.ops / 2);
    if (precedes_sync || graph.oldest_forward < read.sequence_number ||
        (graph.opens_with_update && read.awaits_update)) {
      convict(read);
    }
  }
  suspects_.clear();
}

bool Pace::ends_step(Cut cause, const Outline& graph) {
  const bool updates = (graph.opens_with_update && awaits_update_) ||
                       (graph.closes_with_update && graph.has_backward);
  if (updates) pass_.clear();
  if (updates || cause == Cut::kDetected) return true;
  if (cause == Cut::kSync) return has_launched_ && !has_stepped_;
  return !has_parameters_ && graph.first_parameter == 0 && graph.ops >= kSubstantial;
}

bool Pace::is_inference(const Outline& graph) const {
  return is_forward(graph) && !(graph.first_parameter_is_tracked && has_trained_);
}

bool Pace::starts_over(const Outline& graph) {
  if (!is_forward(graph)) return false;
  const bool is_known = std::ranges::any_of(pass_, [&](const Outline& earlier) {
    if (earlier.first_parameter_is_tracked != graph.first_parameter_is_tracked) return false;
    // A model that is uploaded for each step has new storages each time.
    return earlier.first_parameter == graph.first_parameter ||
           (graph.first_parameter_is_fresh && earlier.ops == graph.ops);
  });
  if (is_known || pass_.size() == kRemembered) pass_.clear();
  pass_.push_back(graph);
  return is_known;
}

}  // namespace lazuli::explain
