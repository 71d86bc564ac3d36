#include "explain/ledger.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <set>
#include <unordered_map>

#include "support/clock.h"

namespace lazuli::explain {
namespace {

constexpr size_t kKeptExamples = 4;
constexpr size_t kKeptSteps = 2048;

struct EntryHasher {
  size_t operator()(const Entry& entry) const {
    const std::hash<Label> hash;
    return hash(entry.line) + 31 * hash(entry.subject) + static_cast<size_t>(entry.cost);
  }
};

void add_to(Steps& sum, const Steps& more) {
  sum.count += more.count;
  sum.seconds += more.seconds;
  sum.compiles += more.compiles;
}

class StepLog {
 public:
  void add(const Steps& step) {
    if (groups_.size() == kKeptSteps && groups_.back().count == group_size_) halve();
    if (groups_.empty() || groups_.back().count == group_size_) groups_.emplace_back();
    add_to(groups_.back(), step);
  }

  const std::vector<Steps>& groups() const { return groups_; }

 private:
  void halve() {
    for (size_t i = 0; i < kKeptSteps / 2; ++i) {
      groups_[i] = groups_[2 * i];
      add_to(groups_[i], groups_[2 * i + 1]);
    }
    groups_.resize(kKeptSteps / 2);
    group_size_ *= 2;
  }

  std::vector<Steps> groups_;
  int64_t group_size_ = 1;
};

/// All that `reset` forgets.
struct Accounts {
  explicit Accounts(double busy_before) : busy_before(busy_before) {}

  Tally& tally(const Entry& entry) {
    const auto [found, is_new] = tallies.try_emplace(entry);
    if (is_new) found->second.first_step = steps;
    found->second.last_step = steps;
    return found->second;
  }

  void add(const Entry& entry, const Amount& amount) {
    Tally& sum = tally(entry);
    sum.amount.count += amount.count;
    sum.amount.seconds += amount.seconds;
    sum.amount.bytes += amount.bytes;
    sum.peak = std::max(sum.peak, amount.seconds);
  }

  double busy_before;
  double start = now();
  double last_use = start;
  double step_start = start;
  double first_step_seconds = 0;
  int64_t steps = 0;
  int64_t compiles = 0;  ///< in the present step
  StepLog log;
  std::unordered_map<Entry, Tally, EntryHasher> tallies;
};

struct Ledger {
  double device_time() const { return busy + (running > 0 ? now() - changed : 0); }

  std::mutex mutex;
  Accounts accounts{0};
  int running = 0;     ///< jobs, on as many devices
  double changed = 0;  ///< when the executor last started or stopped
  double busy = 0;     ///< in the jobs that it has finished
  double in_collectives = 0;
  std::set<std::string, std::less<>> labels;
};

/// Never destroyed, because background threads outlive `main`.
Ledger& the_ledger() {
  static auto* const instance = new Ledger;
  return *instance;
}

template <class Function>
auto locked(Function function) {
  const std::scoped_lock lock(the_ledger().mutex);
  return function(the_ledger());
}

}  // namespace

Label intern(std::string_view text) {
  return locked([&](Ledger& ledger) {
    const auto found = ledger.labels.find(text);
    return &*(found != ledger.labels.end() ? found : ledger.labels.emplace(text).first);
  });
}

std::string_view name_of(Cost cost) {
  static constexpr std::array kNames{"region",     "library",      "fallback",
                                     "immediate",  "upload",       "repeated_upload",
                                     "download",   "compile_wait", "cut",
                                     "recompile",  "growth",       "immediate_wait",
                                     "early_read", "extra_read",   "closing_read",
                                     "pause",      "late_rank",    "exchange",
                                     "set_up",     "loader",       "stall_before_upload",
                                     "stall"};
  static_assert(kNames.size() == static_cast<size_t>(Cost::kStall) + 1);
  return kNames.at(static_cast<size_t>(cost));
}

void charge(const Entry& entry, const Amount& amount) {
  locked([&](Ledger& ledger) {
    ledger.accounts.add(entry, amount);
    ledger.accounts.last_use = now();
    if (entry.cost == Cost::kLateRank || entry.cost == Cost::kExchange)
      ledger.in_collectives += amount.seconds;
  });
}

void add_example(const Entry& entry, Example example) {
  locked([&](Ledger& ledger) {
    std::vector<Example>& kept = ledger.accounts.tally(entry).examples;
    if (kept.size() < kKeptExamples && std::ranges::count(kept, example.text, &Example::text) == 0)
      kept.push_back(std::move(example));
  });
}

void device_starts() {
  locked([](Ledger& ledger) {
    ledger.busy = ledger.device_time();
    ++ledger.running;
    ledger.changed = now();
  });
}

void device_stops(std::span<const Charge> charges) {
  locked([&](Ledger& ledger) {
    for (const auto& [entry, amount] : charges) ledger.accounts.add(entry, amount);
    ledger.busy = ledger.device_time();
    --ledger.running;
    ledger.changed = ledger.accounts.last_use = now();
  });
}

double device_time() {
  return locked([](const Ledger& ledger) { return ledger.device_time(); });
}

double collective_time() {
  return locked([](const Ledger& ledger) { return ledger.in_collectives; });
}

double device_idle_since(double start) {
  return locked([&](const Ledger& ledger) {
    return ledger.running > 0 ? 0 : now() - std::max(start, ledger.changed);
  });
}

void count_compile() {
  locked([](Ledger& ledger) { ++ledger.accounts.compiles; });
}

void end_step() {
  locked([](Ledger& ledger) {
    Accounts& accounts = ledger.accounts;
    accounts.last_use = now();
    const double seconds =
        accounts.last_use - std::exchange(accounts.step_start, accounts.last_use);
    if (accounts.steps++ == 0) accounts.first_step_seconds = seconds;
    accounts.log.add({1, seconds, std::exchange(accounts.compiles, 0)});
  });
}

int64_t step_count() {
  return locked([](const Ledger& ledger) { return ledger.accounts.steps; });
}

Figures figures() {
  return locked([](const Ledger& ledger) {
    const Accounts& accounts = ledger.accounts;
    return Figures{.seconds = (ledger.running > 0 ? now() : accounts.last_use) - accounts.start,
                   .first_step_seconds = accounts.first_step_seconds,
                   .device_seconds = ledger.device_time() - accounts.busy_before,
                   .tallies = {accounts.tallies.begin(), accounts.tallies.end()},
                   .steps = accounts.log.groups()};
  });
}

void reset() {
  locked([](Ledger& ledger) { ledger.accounts = Accounts(ledger.device_time()); });
}

}  // namespace lazuli::explain
