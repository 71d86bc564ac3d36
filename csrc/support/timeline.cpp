#include "support/timeline.h"

#include <unistd.h>

#include <atomic>
#include <mutex>
#include <utility>

#include "support/clock.h"
#include "support/limits.h"

namespace lazuli::timeline {
namespace {

struct Sinks {
  std::mutex mutex;
  std::vector<std::vector<Span>*> all;
};

/// Never destroyed, because background threads outlive `main`.
Sinks& sinks() {
  static auto* const instance = new Sinks;
  return *instance;
}

std::atomic<int> recordings = 0;
thread_local int64_t current_job = 0;

}  // namespace

bool is_on() { return recordings > 0; }

void add(std::string_view category, std::string_view name, double start, std::string_view detail) {
  if (!is_on()) return;
  thread_local const int64_t thread = gettid();
  const Span span{std::string(category),
                  std::string(name),
                  std::string(detail),
                  start,
                  now(),
                  thread,
                  current_job};
  const std::scoped_lock lock(sinks().mutex);
  for (std::vector<Span>* sink : sinks().all) {
    if (sink->size() < Recording::kMaxSpans) sink->push_back(span);
  }
}

void turn_to_job(int device, uint64_t clock) {
  current_job = (static_cast<int64_t>(clock) + 1) * kMaxDevices + device;
}

Scope::Scope(std::string_view category, std::string_view name)
    : category_(category), name_(name), start_(now()) {}

Scope::~Scope() { add(category_, name_, start_); }

Recording::Recording() {
  const std::scoped_lock lock(sinks().mutex);
  sinks().all.push_back(&spans_);
  ++recordings;
}

Recording::~Recording() {
  const std::scoped_lock lock(sinks().mutex);
  std::erase(sinks().all, &spans_);
  --recordings;
}

std::vector<Span> Recording::take() {
  const std::scoped_lock lock(sinks().mutex);
  return std::exchange(spans_, {});
}

}  // namespace lazuli::timeline
