#include "record/trace/replay.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <unordered_map>

#include "record/base/generator.h"
#include "record/base/modes.h"
#include "record/trace/session.h"
#include "run/host/aten_call.h"
#include "support/settings.h"

namespace lazuli::record {
namespace {

/// A marked step must stay whole, and verify mode needs every intermediate value.
bool may_replay() {
  return modes::marked_steps.empty() && !settings().verify && !modes::is_apart();
}

/// Nothing if they are on several.
std::optional<int> common_device(const Replay::Tensors& tensors) {
  const int first = tensors.empty() ? current_device : tensors[0].get_device();
  const auto is_there = [&](const at::Tensor& tensor) { return tensor.get_device() == first; };
  return std::ranges::all_of(tensors, is_there) ? std::optional(first) : std::nullopt;
}

/// The session's lock must be held.
bool is_written(const c10::Storage& storage) {
  return cell_of(storage).value != nullptr || storage.nbytes() == 0;
}

/// The keys that the default generator has given out since it was in the state `earlier`.
std::vector<int64_t> keys_since(const at::Generator& earlier) {
  std::vector<int64_t> keys;
  const uint64_t offset = default_generator(earlier.device().index()).get_offset();
  while (earlier.get_offset() < offset) keys.push_back(next_key(earlier));
  return keys;
}

}  // namespace

std::vector<Replay::View> Replay::describe(const Tensors& tensors, Storages& storages) {
  std::unordered_map<const Cell*, size_t> numbers;
  for (const c10::Storage& storage : storages) numbers.emplace(&cell_of(storage), numbers.size());
  std::vector<View> views;
  views.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    const auto [entry, is_new] = numbers.emplace(&cell_of(tensor), numbers.size());
    if (is_new) storages.push_back(tensor.storage());
    views.push_back({run::layout_of(tensor), tensor.storage_offset(), entry->second,
                     tensor.storage().nbytes()});
  }
  return views;
}

std::pair<Replay::Tensors, std::optional<Replay>> Replay::capture(
    const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs) {
  const std::optional<int> device = common_device(inputs);
  if (!may_replay() || !device) return {function(inputs), std::nullopt};
  Session& session = Session::get(*device);
  session.launch(Cut::kReplay);

  Replay replay;
  replay.device_ = *device;
  Storages storages;
  replay.inputs_ = describe(inputs, storages);
  std::vector<run::ValuePtr> given;
  const uint64_t clock = session.locked([&](const Trace& trace) {
    for (const c10::Storage& storage : storages) {
      given.push_back(cell_of(storage).value);
      // What is known of these indices says nothing about later ones.
      if (given.back()) given.back()->range.reset();
    }
    return trace.clock();
  });
  const at::Generator generator = default_generator(*device).clone();
  const uint64_t transfers = modes::host_transfers;

  const Tensors results = [&] {
    modes::marked_steps.push_back({.full_graph = false, .name = "torch.compile"});
    const auto leave = c10::make_scope_exit([] { modes::marked_steps.pop_back(); });
    return function(inputs);
  }();

  bool is_complete =
      modes::host_transfers == transfers && describe(inputs, storages) == replay.inputs_;
  is_complete &= results.empty() || common_device(results) == device;
  replay.results_ = describe(results, storages);
  session.locked([&](const Trace& trace) {
    replay.graph_ = trace.graph();
    is_complete &= trace.clock() == clock + replay.graph_.nodes.size();
    size_t known_inputs = 0;
    for (size_t i = 0; i < storages.size(); ++i) {
      Contents& contents = replay.contents_.emplace_back();
      const run::ValuePtr before = i < given.size() ? given[i] : nullptr;
      const run::ValuePtr& after = cell_of(storages[i]).value;
      if (before) contents.before = trace.id_of(*before);
      if (after != before) contents.after = trace.id_of(*after);
      if (contents.before != kNone) ++known_inputs;
      is_complete &= after == before || contents.after != kNone;
      is_complete &= i >= given.size() || before || storages[i].nbytes() == 0;
    }
    is_complete &= known_inputs == replay.graph_.inputs.size();
  });
  is_complete &= replay.find_keys(keys_since(generator));

  given.clear();
  session.launch(Cut::kReplay);
  return {results, is_complete ? std::optional(std::move(replay)) : std::nullopt};
}

// A key is 64 random bits, so no other number equals it.
bool Replay::find_keys(const std::vector<int64_t>& keys) {
  for (const int64_t key : keys) {
    if (std::ranges::count(graph_.numbers, key) != 1) return false;
    keys_.push_back(
        static_cast<NumberId>(std::ranges::find(graph_.numbers, key) - graph_.numbers.begin()));
  }
  return true;
}

std::optional<Replay::Tensors> Replay::operator()(const Tensors& inputs) const {
  Session& session = Session::get(device_);
  Storages storages;
  if (!may_replay() || common_device(inputs) != device_ || describe(inputs, storages) != inputs_ ||
      !session.locked([&](Trace&) { return std::ranges::all_of(storages, is_written); })) {
    return std::nullopt;
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (contents_[inputs_[i].storage].after == kNone) continue;
    inputs[i].unsafeGetTensorImpl()->bump_version();
  }

  Tensors results;
  for (const View& view : results_) {
    if (view.storage == storages.size()) {
      storages.push_back(new_storage(view.storage_bytes, device_));
    }
    results.push_back(device_tensor(view.layout, storages[view.storage], view.offset));
  }

  Graph graph = graph_;
  for (const NumberId key : keys_) graph.numbers[key] = next_key(std::nullopt, device_);
  do {  // Another thread may record something between the launch and the lock.
    session.launch(Cut::kReplay);
  } while (!session.locked([&](Trace& trace) { return restore(trace, graph, storages); }));
  session.launch(Cut::kReplay);
  return results;
}

bool Replay::restore(Trace& trace, Graph& graph, const Storages& storages) const {
  if (!trace.graph().nodes.empty()) return false;
  std::vector<run::ValuePtr> values(graph.values.size());
  for (size_t i = 0; i < storages.size(); ++i) {
    Cell& cell = cell_of(storages[i]);
    const auto [before, after] = contents_[i];
    if (before != kNone) values[before] = cell.value;
    if (after == kNone) continue;
    if (!cell.value) cell.birth = trace.clock() + graph.values[after].producer + 1;
    values[after] = cell.value =
        std::make_shared<run::Value>(run::Value{.bytes = graph.values[after].bytes,
                                                .birth = cell.birth,
                                                .ticket = run::Value::kNotLaunched});
  }
  trace.restore(std::move(graph), std::move(values));
  return true;
}

}  // namespace lazuli::record
