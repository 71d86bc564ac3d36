#include "run/collectives/pending.h"

#include <torch/library.h>

#include <atomic>
#include <map>

#include "run/collectives/channel.h"

namespace lazuli::run::collectives {
namespace {

struct Entry {
  Channel* channel;
  std::shared_ptr<const Collective> collective;
  std::vector<ValuePtr> results;
  std::promise<void> arrival;
  bool is_started = false;
};

struct Register {
  std::mutex mutex;
  std::condition_variable shrunk;
  std::map<Ticket, Entry> entries;
  Ticket last_ticket = 0;
  std::exception_ptr untold, fatal;
  std::atomic<bool> has_untold = false;
};

Register& pending() {
  static auto* pending = new Register;
  return *pending;
}

void post(Ticket ticket, at::Tensor data, std::string excuse) {
  const std::scoped_lock lock(pending().mutex);
  const auto found = pending().entries.find(ticket);
  if (found == pending().entries.end() || std::exchange(found->second.is_started, true)) return;
  found->second.channel->post(ticket, found->second.collective, std::move(data), std::move(excuse));
}

void start_collective(at::TensorList inputs, const at::Scalar& ticket) {
  int64_t count = 0;
  for (const at::Tensor& input : inputs) count += input.numel();
  at::Tensor data = flat_tensor(count, inputs[0].scalar_type());
  int64_t offset = 0;
  for (const at::Tensor& input : inputs) {
    data.narrow(0, offset, input.numel()).view(input.sizes()).copy_(input);
    offset += input.numel();
  }
  post(ticket.toLong(), std::move(data), "");
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(lazuli, m) {
  m.def("start_collective(Tensor[] inputs, Scalar ticket) -> ()",
        torch::dispatch(c10::DispatchKey::CPU, &start_collective));
}

Ticket enrol(Channel& channel, Collective collective, const std::vector<ValuePtr>& results) {
  Register& all = pending();
  const std::scoped_lock lock(all.mutex);
  if (all.fatal) std::rethrow_exception(all.fatal);
  Entry entry{&channel, std::make_shared<const Collective>(std::move(collective)), results};
  const std::shared_future<void> arrival = entry.arrival.get_future();
  for (const ValuePtr& result : results) result->arrival = arrival;
  all.entries.emplace(++all.last_ticket, std::move(entry));
  return all.last_ticket;
}

void forfeit(Ticket ticket, const std::exception_ptr& error) {
  post(ticket, {}, "failed before it: " + message_of(error));
}

void settle(Ticket ticket, std::vector<c10::Storage> memories, const std::exception_ptr& error) {
  Register& all = pending();
  const std::scoped_lock lock(all.mutex);
  auto node = all.entries.extract(ticket);
  if (node.empty()) return;
  Entry& entry = node.mapped();
  for (size_t i = 0; i < entry.results.size(); ++i) {
    entry.results[i]->error = error;
    if (!error) entry.results[i]->memory = std::move(memories[i]);
  }
  if (error && !all.has_untold.exchange(true)) all.untold = error;
  entry.results.clear();  // Only a value that nothing shares can be updated in place.
  entry.arrival.set_value();
  all.shrunk.notify_all();
}

void abandon(const std::string& message) {
  Register& all = pending();
  std::vector<Ticket> tickets;
  {
    const std::scoped_lock lock(all.mutex);
    if (all.fatal) return;
    all.fatal = std::make_exception_ptr(std::runtime_error(message));
    for (const auto& [ticket, entry] : all.entries) tickets.push_back(ticket);
  }
  for (const Ticket ticket : tickets) settle(ticket, {}, all.fatal);
}

bool wait_for_at_most(size_t count, std::chrono::milliseconds patience) {
  Register& all = pending();
  const auto is_few = [&] { return all.entries.size() <= count; };
  std::unique_lock lock(all.mutex);
  return is_few() || (patience.count() > 0 && all.shrunk.wait_for(lock, patience, is_few));
}

bool has_failed() { return pending().has_untold; }

std::exception_ptr take_error() {
  const std::scoped_lock lock(pending().mutex);
  pending().has_untold = false;
  return std::exchange(pending().untold, nullptr);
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
