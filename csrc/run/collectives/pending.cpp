#include "run/collectives/pending.h"

#include <torch/library.h>

#include <array>
#include <atomic>
#include <map>

#include "run/collectives/channel.h"
#include "support/limits.h"

namespace lazuli::run::collectives {
namespace {

struct Entry {
  Channel* channel;
  std::shared_ptr<const Collective> collective;
  std::vector<ValuePtr> results;
  std::promise<void> arrival;
  bool is_started = false, has_arrived = false;
};

struct Register {
  std::mutex mutex;
  std::condition_variable shrunk;
  std::map<Ticket, Entry> entries;
  int64_t enrolled = 0;
  std::exception_ptr untold;
  std::atomic<bool> has_untold = false;
  std::map<Ticket, std::exception_ptr> stranded;        ///< abandoned, and still on the device
  std::map<const Channel*, std::exception_ptr> closed;  ///< why each takes no more
};

Register& pending(int device) {
  static auto* registers = new std::array<Register, kMaxDevices>;
  return registers->at(device);
}

Register& issuer_of(Ticket ticket) { return pending(static_cast<int>(ticket % kMaxDevices)); }

void arrive(Entry& entry, std::vector<c10::Storage> memories, const std::exception_ptr& error) {
  if (std::exchange(entry.has_arrived, true)) return;
  for (size_t i = 0; i < entry.results.size(); ++i) {
    entry.results[i]->error = error;
    if (!error) entry.results[i]->memory = std::move(memories[i]);
  }
  entry.results.clear();  // Only a value that nothing shares can be updated in place.
  entry.arrival.set_value();
}

void deliver(Ticket ticket, std::vector<c10::Storage> memories) {
  Register& all = issuer_of(ticket);
  const std::scoped_lock lock(all.mutex);
  const auto found = all.entries.find(ticket);
  if (found != all.entries.end()) arrive(found->second, std::move(memories), nullptr);
}

void settle(Ticket ticket, const std::exception_ptr& error) {
  Register& all = issuer_of(ticket);
  const std::scoped_lock lock(all.mutex);
  auto node = all.entries.extract(ticket);
  if (node.empty()) return;
  if (error && !all.has_untold.exchange(true)) all.untold = error;
  arrive(node.mapped(), {}, error);
  all.shrunk.notify_all();
}

void conclude(Ticket ticket, const std::exception_ptr& error) {
  settle(ticket, error);
  Register& all = issuer_of(ticket);
  const std::scoped_lock lock(all.mutex);
  all.stranded.erase(ticket);
}

void post(Ticket ticket, Contribution contribution) {
  Register& all = issuer_of(ticket);
  const std::scoped_lock lock(all.mutex);
  const auto found = all.entries.find(ticket);
  if (found == all.entries.end() || std::exchange(found->second.is_started, true)) return;
  found->second.channel->post(
      found->second.collective, std::move(contribution),
      {std::bind_front(deliver, ticket), std::bind_front(conclude, ticket)});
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
  post(ticket.toLong(), {.data = std::move(data)});
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(lazuli, m) {
  m.def("start_collective(Tensor[] inputs, Scalar ticket) -> ()",
        torch::dispatch(c10::DispatchKey::CPU, &start_collective));
}

Ticket enrol(Channel& channel, Collective collective, const std::vector<ValuePtr>& results) {
  Register& all = pending(collective.device);
  const std::scoped_lock lock(all.mutex);
  if (all.closed.contains(&channel)) std::rethrow_exception(all.closed[&channel]);
  const Ticket ticket = ++all.enrolled * kMaxDevices + collective.device;
  Entry entry{&channel, std::make_shared<const Collective>(std::move(collective)), results};
  const std::shared_future<void> arrival = entry.arrival.get_future();
  for (const ValuePtr& result : results) result->arrival = arrival;
  all.entries.emplace(ticket, std::move(entry));
  return ticket;
}

bool is_on_devices(Ticket ticket) {
  Register& all = issuer_of(ticket);
  const std::scoped_lock lock(all.mutex);
  const auto found = all.entries.find(ticket);
  return found != all.entries.end() && found->second.collective->on_devices;
}

void start_on_devices(Ticket ticket, c10::Storage memory) {
  post(ticket, {.memory = std::move(memory)});
}

void forfeit(Ticket ticket, const std::exception_ptr& error) {
  post(ticket, {.excuse = "failed before it: " + message_of(error)});
}

void abandon(const Channel& channel, const std::string& message) {
  const auto reason = std::make_exception_ptr(std::runtime_error(message));
  std::vector<Ticket> tickets;
  for (int device = 0; device < kMaxDevices; ++device) {
    Register& all = pending(device);
    const std::scoped_lock lock(all.mutex);
    if (!all.closed.emplace(&channel, reason).second) return;
    for (const auto& [ticket, entry] : all.entries) {
      if (entry.channel != &channel) continue;
      tickets.push_back(ticket);
      if (entry.has_arrived) all.stranded[ticket] = reason;
    }
  }
  for (const Ticket ticket : tickets) settle(ticket, reason);
}

bool wait_for_at_most(int device, size_t count, std::chrono::milliseconds patience) {
  Register& all = pending(device);
  const auto is_few = [&] { return all.entries.size() <= count; };
  std::unique_lock lock(all.mutex);
  return is_few() || (patience.count() > 0 && all.shrunk.wait_for(lock, patience, is_few));
}

void check_is_not_stranded(int device) {
  Register& all = pending(device);
  const std::scoped_lock lock(all.mutex);
  if (!all.stranded.empty()) std::rethrow_exception(all.stranded.begin()->second);
}

bool has_failed(int device) { return pending(device).has_untold; }

std::exception_ptr take_error(int device) {
  Register& all = pending(device);
  const std::scoped_lock lock(all.mutex);
  all.has_untold = false;
  return std::exchange(all.untold, nullptr);
}

}  // namespace lazuli::run::collectives
