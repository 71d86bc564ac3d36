#include "run/verify.h"

#include <ATen/ops/isclose.h>

#include "compile/runnable.h"
#include "run/frame.h"
#include "run/host/aten_call.h"
#include "support/error.h"
#include "support/metrics.h"

namespace lazuli::run {
namespace {

/// Rounding errors of a sum scale with its terms, for which the largest result stands in.
at::Tensor agreement(const at::Tensor& got, const at::Tensor& want) {
  if (!want.is_floating_point()) return got.eq(want);
  const double tolerance = want.itemsize() < 4 ? 2e-2 : 1e-4;
  const auto scale = want.to(at::kDouble).nan_to_num(0, 0, 0).abs().max().item<double>();
  return at::isclose(got, want, tolerance, tolerance * (scale + 0.1), /*equal_nan=*/true);
}

void compare(const Node& node, const at::Tensor& got, const at::Tensor& want) {
  if (want.numel() == 0) return;
  const at::Tensor differs = agreement(got, want).logical_not();
  if (!differs.any().item<bool>()) return;
  fail("LAZULI_VERIFY: ", node.call->op->name, ", called at ",
       node.source_line != nullptr ? *node.source_line : "an unknown line", ", differs in ",
       differs.sum().item(), " of ", want.numel(), " elements. The first is ",
       got.masked_select(differs)[0].item(), " from the compiled form and ",
       want.masked_select(differs)[0].item(), " from ATen.");
}

}  // namespace

void verify(const Job& job, std::span<const c10::Storage> copies) {
  static metrics::Counter& verified = metrics::counter("VerifiedValues");
  const Graph& graph = *job.graph;
  const Graph& planned = *job.runnable->program.graph;
  std::vector<std::vector<ValueId>> counterparts(graph.values.size());
  for (ValueId value = 0; value < std::ssize(copies); ++value) {
    const ValueId recorded = planned.values[value].recorded_as;
    if (copies[value] && recorded != kNone) counterparts[recorded].push_back(value);
  }
  Frame frame(graph);
  for (const ValueId input : graph.inputs) frame[input] = copies[input];
  for (const NodeId id : graph.needed_for(graph.outputs, /*keep_failures=*/false)) {
    const Node& node = graph.nodes[id];
    frame.call_aten(node);
    for (const ValueId value : Graph::outputs_of(node)) {
      const auto& [layout, operand] = node.call->outputs[value - node.first_output];
      const int64_t offset =
          operand == Output::kFresh ? 0 : graph.numbers[graph.uses_of(node)[operand].offset];
      const at::Tensor want = host_tensor(frame[value], layout, offset);
      for (const ValueId stored : counterparts[value]) {
        const bool is_moved = planned.values[stored].is_channels_last;
        const at::Tensor got =
            host_tensor(copies[stored], is_moved ? layout.channels_last() : layout, offset);
        compare(node, got, want);
        is_moved ? void(want.copy_(got)) : void(frame[value] = copies[stored]);
        ++verified;
      }
    }
  }
}

}  // namespace lazuli::run
