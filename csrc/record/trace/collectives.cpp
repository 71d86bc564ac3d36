#include "record/trace/collectives.h"

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/cat.h>

#include "record/base/interpreter.h"
#include "record/base/modes.h"
#include "record/trace/session.h"
#include "run/collectives/channel.h"
#include "run/collectives/device_exchange.h"
#include "run/host/aten_call.h"
#include "support/settings.h"

namespace lazuli::record {
namespace {

namespace collectives = run::collectives;
using Tensors = std::vector<at::Tensor>;

/// Each holds a copy of its inputs.
constexpr size_t kMostPending = 64;

/// What a collective takes, and the whole storages that its results replace.
struct Ends {
  Tensors sent, landings;
};

int64_t count_elements(const Tensors& tensors) {
  int64_t count = 0;
  for (const at::Tensor& tensor : tensors) count += tensor.numel();
  return count;
}

/// On the devices, ops join the inputs and deal out the result. On the host the channel does.
Ends ends_of(const CollectiveCall& call) {
  Ends ends;
  if (!call.collective.on_devices) {
    ends.sent = call.inputs;
    for (const at::Tensor& output : call.outputs) {
      ends.landings.push_back(is_whole(output) ? output : output.new_empty(output.sizes()));
    }
    return ends;
  }
  Tensors rows;
  for (const at::Tensor& input : call.inputs) rows.push_back(input.reshape(-1));
  ends.sent = {at::cat(rows)};
  if (!call.outputs.empty()) ends.landings = {rows[0].new_empty(count_elements(call.outputs))};
  return ends;
}

void unpack(const CollectiveCall& call, const Tensors& landings) {
  int64_t offset = 0;
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    const at::Tensor& output = call.outputs[i];
    if (call.collective.on_devices) {
      output.copy_(landings[0].narrow(0, offset, output.numel()).view(output.sizes()));
      offset += output.numel();
    } else if (!landings[i].is_same(output)) {
      output.copy_(landings[i]);
    }
  }
}

/// Appends the call that starts a collective, and gives the values that will hold its results.
std::vector<run::ValuePtr> append_start(Trace& trace, collectives::Channel& channel,
                                        CollectiveCall& call, const Ends& ends) {
  static const auto kStart =
      info_of(c10::Dispatcher::singleton().findSchemaOrThrow("lazuli::start_collective", ""));

  std::vector<run::ValuePtr> results;
  for (const at::Tensor& input : call.inputs) {
    call.collective.inputs.push_back(run::layout_of(input));
  }
  for (const at::Tensor& landing : ends.landings) {
    call.collective.outputs.push_back(run::layout_of(landing));
    const Cell& cell = cell_of(landing);
    results.push_back(
        std::make_shared<run::Value>(run::Value{.bytes = static_cast<int64_t>(landing.nbytes()),
                                                .birth = cell.value ? cell.birth : trace.clock()}));
  }
  const torch::jit::Stack arguments{ends.sent,
                                    collectives::enrol(channel, call.collective, results)};
  auto start = std::make_shared<Call>(Call{.has_effects = true});
  const Invocation invocation(*kStart, arguments, start.get());
  trace.append({.call = std::move(start), .source_line = call.collective.source_line}, invocation,
               {});
  return results;
}

}  // namespace

void record_collectives(collectives::Channel& channel, std::vector<CollectiveCall> calls) {
  if (calls.empty()) return;
  modes::forbid_apart("it has a collective");
  Session& session = Session::of(calls[0].inputs.at(0).storage());
  interpreter::wait_until([&](std::chrono::milliseconds patience) {
    return collectives::wait_for_at_most(session.device(), kMostPending, patience);
  });
  const at::AutoDispatchBelowADInplaceOrView untracked;
  const std::string* line = interpreter::current_line();
  std::vector<Ends> ends;
  for (CollectiveCall& call : calls) {
    for (const Tensors* tensors : {&call.inputs, &call.outputs}) {
      for (const at::Tensor& tensor : *tensors) {
        TORCH_CHECK(tensor.is_xla() && tensor.get_device() == session.device(),
                    call.collective.name,
                    " needs its tensors on one device, but got xla:", session.device(), " and ",
                    tensor.device(), ".");
        check_in_bounds(tensor);
      }
    }
    call.collective.source_line = line;
    call.collective.device = session.device();
    call.collective.on_devices =
        channel.group().joins_devices && settings().device_memory &&
        count_elements(call.inputs) > 0 &&
        collectives::can_run_on_devices(call.collective.kind,
                                        static_cast<DType>(call.inputs[0].scalar_type()));
    ends.push_back(ends_of(call));
  }

  session.launch(Cut::kReplicas, [&](Trace& trace) {
    std::vector<std::vector<run::ValuePtr>> results;
    results.reserve(calls.size());
    for (size_t i = 0; i < calls.size(); ++i) {
      results.push_back(append_start(trace, channel, calls[i], ends[i]));
    }
    // Only now: a step that read a result of its own collectives would wait for itself.
    for (size_t i = 0; i < calls.size(); ++i) {
      for (size_t j = 0; j < ends[i].landings.size(); ++j) {
        Cell& cell = cell_of(ends[i].landings[j]);
        cell.value = results[i][j];
        cell.birth = cell.value->birth;
      }
    }
  });
  for (size_t i = 0; i < calls.size(); ++i) unpack(calls[i], ends[i].landings);
}

}  // namespace lazuli::record
