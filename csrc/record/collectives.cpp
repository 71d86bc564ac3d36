#include "record/collectives.h"

#include <ATen/core/LegacyTypeDispatch.h>

#include "record/interpreter.h"
#include "record/session.h"
#include "run/aten_call.h"

namespace lazuli::record {
namespace {

namespace collectives = run::collectives;
using Tensors = std::vector<at::Tensor>;

/// Each holds a copy of its inputs.
constexpr size_t kMostPending = 64;

/// A result replaces a whole storage. For part of one, it needs a tensor of its own.
at::Tensor landing_for(const at::Tensor& output) {
  const bool is_whole =
      output.nbytes() == output.storage().nbytes() && output.is_non_overlapping_and_dense();
  return is_whole ? output : output.new_empty(output.sizes());
}

/// Appends the call that starts a collective, and gives the values that will hold its results.
std::vector<run::ValuePtr> append_start(Trace& trace, collectives::Channel& channel,
                                        CollectiveCall& call, const Tensors& landings) {
  static const auto kStart =
      info_of(c10::Dispatcher::singleton().findSchemaOrThrow("lazuli::start_collective", ""));

  std::vector<run::ValuePtr> results;
  for (const at::Tensor& input : call.inputs) {
    call.collective.inputs.push_back(run::layout_of(input));
  }
  for (const at::Tensor& landing : landings) {
    call.collective.outputs.push_back(run::layout_of(landing));
    const Cell& cell = cell_of(landing);
    results.push_back(
        std::make_shared<run::Value>(run::Value{.bytes = static_cast<int64_t>(landing.nbytes()),
                                                .birth = cell.value ? cell.birth : trace.clock()}));
  }
  const torch::jit::Stack arguments{call.inputs,
                                    collectives::enrol(channel, call.collective, results)};
  auto start = std::make_shared<Call>(Call{.has_effects = true});
  const Invocation invocation(*kStart, arguments, start.get());
  trace.append({.call = std::move(start), .source_line = call.collective.source_line}, invocation,
               {});
  return results;
}

}  // namespace

void record_collectives(collectives::Channel& channel, std::vector<CollectiveCall> calls) {
  interpreter::wait_until([](std::chrono::milliseconds patience) {
    return collectives::wait_for_at_most(kMostPending, patience);
  });
  const at::AutoDispatchBelowADInplaceOrView untracked;
  const std::string* line = interpreter::current_line();
  std::vector<Tensors> landings;
  for (CollectiveCall& call : calls) {
    call.collective.source_line = line;
    for (const at::Tensor& input : call.inputs) check_in_bounds(input);
    std::ranges::transform(call.outputs, std::back_inserter(landings.emplace_back()), landing_for);
  }

  Session::get().launch(Cut::kReplicas, [&](Trace& trace) {
    std::vector<std::vector<run::ValuePtr>> results;
    results.reserve(calls.size());
    for (size_t i = 0; i < calls.size(); ++i) {
      results.push_back(append_start(trace, channel, calls[i], landings[i]));
    }
    // Only now: a step that read a result of its own collectives would wait for itself.
    for (size_t i = 0; i < calls.size(); ++i) {
      for (size_t j = 0; j < landings[i].size(); ++j) {
        Cell& cell = cell_of(landings[i][j]);
        cell.value = results[i][j];
        cell.birth = cell.value->birth;
      }
    }
  });

  for (size_t i = 0; i < calls.size(); ++i) {
    for (size_t j = 0; j < landings[i].size(); ++j) {
      if (!landings[i][j].is_same(calls[i].outputs[j])) calls[i].outputs[j].copy_(landings[i][j]);
    }
  }
}

}  // namespace lazuli::record
