#include "run/collectives/channel.h"

#include <ATen/Parallel.h>

#include <thread>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "explain/stopwatch.h"
#include "run/collectives/device_exchange.h"
#include "run/device/array.h"
#include "run/host/aten_call.h"
#include "support/metrics.h"
#include "support/parallel.h"
#include "support/thread.h"

namespace lazuli::run::collectives {
namespace {

/// Memory for each output, which is dense.
std::vector<c10::Storage> deal_out(const at::Tensor& flat, const std::vector<Layout>& outputs) {
  std::vector<c10::Storage> memories;
  int64_t offset = 0;
  for (const Layout& layout : outputs) {
    const at::Tensor piece = flat.narrow(0, offset, layout.numel()).view(layout.sizes);
    const bool is_all = layout.numel() == flat.numel() && layout_of(piece) == layout;
    memories.push_back(is_all ? flat.storage() : adopt(piece, layout));
    offset += layout.numel();
  }
  return memories;
}

}  // namespace

Channel& Channel::open(Group group) {
  auto* channel = new Channel(std::move(group));
  const SignalsBlocked blocked;
  std::thread(&Channel::serve, channel).detach();
  return *channel;
}

void Channel::post(std::shared_ptr<const Collective> collective, Contribution contribution,
                   Receiver receiver) {
  {
    const std::scoped_lock lock(mutex_);
    queue_.push_back({std::move(collective), std::move(contribution), std::move(receiver)});
  }
  posted_.notify_one();
}

Channel::Progress Channel::progress() {
  const std::scoped_lock lock(mutex_);
  Progress progress{
      .reached = reached_, .latest = latest_ ? describe(*latest_) : "", .trouble = trouble_};
  if (start_) progress.seconds = std::chrono::duration<double>(Clock::now() - *start_).count();
  return progress;
}

void Channel::disconnect() {
  const std::scoped_lock lock(mutex_);
  is_disconnected_ = true;
  queue_.clear();
  posted_.notify_one();
}

void Channel::serve() {
  const PlainCpu plain;
  at::get_num_threads();  // Its first call on a thread sets the count, and would undo ours.
  set_thread_count(1);
  try {
    while (std::optional<Task> task = next_task()) carry_out(std::move(*task));
  } catch (...) {
    std::unique_lock lock(mutex_);
    trouble_ = message_of(std::current_exception());
    posted_.wait(lock, [&] { return is_disconnected_; });
  }
  while (!launched_.empty()) conclude_launch();
  c10::raw::intrusive_ptr::decref(group_.backend);
}

std::optional<Channel::Task> Channel::next_task() {
  std::unique_lock lock(mutex_);
  const auto has_ended = [&] { return !launched_.empty() && launched_.front().first.is_over(); };
  while (!is_disconnected_ && (queue_.empty() || has_ended())) {
    if (launched_.empty()) start_.reset();
    posted_.wait(lock, [&] { return is_disconnected_ || !queue_.empty() || has_ended(); });
    if (!has_ended()) continue;
    lock.unlock();
    conclude_launch();
    lock.lock();
  }
  if (is_disconnected_) return std::nullopt;
  Task task = std::move(queue_.front());
  queue_.pop_front();
  ++reached_;
  latest_ = task.collective;
  start_ = Clock::now();
  return task;
}

void Channel::conclude_launch() {
  const auto [done, receiver] = std::move(launched_.front());
  launched_.pop_front();
  try {
    done.wait();
  } catch (const pjrt::Error& error) {
    return receiver.conclude(translated(error));
  }
  receiver.conclude(nullptr);
}

void Channel::carry_out(Task task) {
  static auto& waiting = metrics::metric("CollectiveWaitTime", metrics::Unit::kNanoseconds);
  static auto& exchanging = metrics::metric("CollectiveTime", metrics::Unit::kNanoseconds);
  Meeting meeting(group_, *task.collective);
  explain::CollectiveWatch watch(task.collective->name, task.collective->source_line);
  std::vector<c10::Storage> results;
  pjrt::Completion done([this] {
    const std::scoped_lock lock(mutex_);
    posted_.notify_one();
  });
  try {
    {
      const metrics::Timer timer(waiting);
      watch.met(meeting.convene(task.contribution.excuse));
    }
    const metrics::Timer timer(exchanging);
    auto [data, memory, excuse] = std::move(task.contribution);
    if (task.collective->on_devices) {
      results = {
          exchange_on_devices(*task.collective, meeting.device_ids(), reached_, memory, done)};
    } else {
      results = deal_out(meeting.exchange(data), task.collective->outputs);
    }
    watch.exchanged();
  } catch (const CalledOff& error) {
    return task.receiver.conclude(std::make_exception_ptr(std::runtime_error(error.what())));
  } catch (const pjrt::Error& error) {
    return task.receiver.conclude(translated(error));
  }
  task.receiver.deliver(std::move(results));
  if (!task.collective->on_devices) return task.receiver.conclude(nullptr);
  launched_.emplace_back(std::move(done), std::move(task.receiver));
}

std::string message_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const c10::Error& caught) {
    return caught.what_without_backtrace();
  } catch (const std::exception& caught) {
    return caught.what();
  }
}

}  // namespace lazuli::run::collectives
