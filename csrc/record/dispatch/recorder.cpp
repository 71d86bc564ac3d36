#include "record/dispatch/recorder.h"

#include <torch/library.h>

#include <algorithm>
#include <unordered_set>

#include "record/base/journal.h"
#include "record/base/modes.h"
#include "record/base/source_line.h"
#include "record/dispatch/immediate.h"
#include "record/dispatch/indexing.h"
#include "record/dispatch/narrowing.h"
#include "record/dispatch/views.h"
#include "record/predict/prediction.h"
#include "record/trace/control.h"
#include "record/trace/session.h"
#include "record/trace/sharding.h"

namespace lazuli::record {
namespace {

using Tensors = c10::SmallVector<at::Tensor, 4>;

/// What is known of a tensor's integers. The session's lock must be held.
std::optional<run::IntegerRange> known_range(const at::Tensor& tensor) {
  const run::ValuePtr& value = cell_of(tensor).value;
  if (!value || !value->range || value->range->dtype != static_cast<DType>(tensor.scalar_type())) {
    return std::nullopt;
  }
  run::IntegerRange range = *value->range;
  range.is_exact &=
      std::cmp_equal(tensor.nbytes(), value->bytes) && tensor.is_non_overlapping_and_dense();
  return range;
}

enum class Indices : uint8_t { kValid, kUnknown, kInvalid };

Indices judge_indices(const Prediction& prediction, const Invocation& invocation) {
  Indices verdict = prediction.bounds.empty() ? Indices::kUnknown : Indices::kValid;
  for (const IndexBound& bound : prediction.bounds) {
    const auto range = known_range(*invocation.operands[bound.operand].tensor);
    if (range && admits(bound, *range)) continue;
    // An ignored label above the classes hides the largest real one.
    if (range && range->is_exact && range->max != bound.ignored) return Indices::kInvalid;
    verdict = Indices::kUnknown;
  }
  return verdict;
}

/// A clone holds no integer that its source does not.
void pass_on_range(const Invocation& invocation, const at::Tensor& clone) {
  Session::get(invocation.device).locked([&](Trace&) {
    cell_of(clone).value->range = known_range(*invocation.operands[0].tensor);
  });
}

Tensors make_outputs(const Call& call, const Invocation& invocation) {
  Tensors outputs;
  for (const auto& [layout, operand] : call.outputs) {
    outputs.push_back(operand == Output::kFresh ? device_tensor(layout, invocation.device)
                                                : *invocation.operands[operand].tensor);
  }
  return outputs;
}

void push_results(const Prediction& prediction, const Tensors& outputs, torch::jit::Stack& stack) {
  auto next = prediction.call->results.begin();
  const auto take = [&] { return *next++ == Call::kUndefined ? at::Tensor() : outputs[next[-1]]; };
  for (const std::optional<size_t>& length : prediction.list_lengths) {
    if (!length) {
      stack.emplace_back(take());
      continue;
    }
    std::vector<at::Tensor> list(*length);
    std::ranges::generate(list, take);
    stack.emplace_back(std::move(list));
  }
}

/// Only an `out=` argument can be resized beforehand, and only if it is no input as well. What an
/// op does with any other may depend on its size: an observer starts afresh from an empty one.
bool can_resize_first(const Call& call, const Invocation& invocation) {
  std::unordered_set<const c10::TensorImpl*> inputs;
  for (const Invocation::Operand& operand : invocation.operands) {
    if (!operand.is_overwritten) inputs.insert(operand.tensor->unsafeGetTensorImpl());
  }
  return std::ranges::none_of(call.outputs, [&](const Output& output) {
    return output.operand != Output::kFresh && output.layout != call.operands[output.operand] &&
           inputs.contains(invocation.operands[output.operand].tensor->unsafeGetTensorImpl());
  });
}

/// False if the op has to run at once instead.
bool defer(const OpInfo& info, torch::jit::Stack& stack) {
  const Invocation invocation(info, torch::jit::last(stack, info.parameters.size()));
  Session& session = Session::get(invocation.device);
  if (!invocation.is_recordable) return false;
  for (const Invocation::Operand& operand : invocation.operands) check_in_bounds(*operand.tensor);
  const std::shared_ptr<const Prediction> prediction = predict(invocation);
  if (!prediction->call) return false;
  const Call& call = *prediction->call;

  if (prediction->resizes) {
    if (!can_resize_first(call, invocation)) return false;
    for (const auto& [layout, operand] : call.outputs) {
      if (operand != Output::kFresh)
        resize(*invocation.operands[operand].tensor, layout.sizes, layout.strides);
    }
    return defer(info, stack);
  }

  Node node{.call = prediction->call, .may_fail = prediction->may_fail};
  if (node.may_fail) {
    const Indices indices =
        session.locked([&](Trace&) { return judge_indices(*prediction, invocation); });
    // The body of a loop or a branch may never run.
    if (indices == Indices::kInvalid && !modes::is_apart()) return false;
    node.may_fail = indices != Indices::kValid;
  }
  if (node.may_fail || journal::wants_lines()) node.source_line = source_line();

  const Tensors outputs = make_outputs(call, invocation);
  // Indices are checked even if they select only empty slices.
  const auto has_indices = [&](const IndexBound& bound) {
    return call.operands[bound.operand].numel() > 0;
  };
  if (std::ranges::any_of(outputs, [](const at::Tensor& output) { return output.numel() > 0; }) ||
      (node.may_fail && std::ranges::any_of(prediction->bounds, has_indices))) {
    const bool is_clone = info.family == "clone";
    if (is_clone) pass_on_mark(*invocation.operands[0].tensor, outputs[0]);
    modes::is_apart() ? control::record_apart(node, invocation, outputs)
                      : session.record(std::move(node), invocation, outputs, in_backward());
    if (is_clone) pass_on_range(invocation, outputs[0]);
    ++*info.recorded;
    std::ranges::for_each(outputs, narrow);
  }
  torch::jit::drop(stack, info.parameters.size());
  push_results(*prediction, outputs, stack);
  return true;
}

bool should_claim(const c10::OperatorHandle& op) {
  using enum c10::DispatchKey;
  if (op.hasKernelForDispatchKey(XLA) || !op.hasKernelForDispatchKey(CompositeExplicitAutograd)) {
    return false;
  }
  // The composite kernels of these refuse devices that they do not know.
  if (op.schema().name() == "aten::mode" || op.schema().name() == "aten::kaiser_window")
    return true;
  const auto& arguments = op.schema().arguments();
  const auto& returns = op.schema().returns();
  const bool is_view = std::ranges::any_of(returns, [](const c10::Argument& result) {
    return result.alias_info() != nullptr && !result.alias_info()->isWrite();
  });
  if (is_view || op.schema().argumentIndexWithName("device")) return false;
  if (op.hasKernelForDispatchKey(CPU)) return true;
  return std::ranges::none_of(arguments, &c10::Argument::is_out) &&
         lower::definition_of(family_of(op.schema().name())).lowering != nullptr;
}

/// PyTorch keeps these composites from "xla" because they write to views, which is no obstacle
/// here.
bool should_decompose(const c10::OperatorHandle& op) {
  using enum c10::DispatchKey;
  return op.hasKernelForDispatchKey(CompositeExplicitAutogradNonFunctional) &&
         !op.hasKernelForDispatchKey(XLA) && !op.hasKernelForDispatchKey(CPU) &&
         lower::definition_of(family_of(op.schema().name())).lowering == nullptr;
}

/// The ops that the composite calls dispatch on their own tensors.
void decompose(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeExplicitAutogradNonFunctional, *stack);
}

torch::CppFunction recorder() { return torch::CppFunction::makeFromBoxedFunction<&record>(); }

}  // namespace

void record(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  journal::note_op();
  const std::shared_ptr<const OpInfo> info = info_of(op);
  const Masks masks = info->index_list >= 0 ? prepare_indices(*info, *stack) : Masks::kNone;
  if (masks == Masks::kApplied) return;
  if (info->is_immediate || masks == Masks::kNeedData || !defer(*info, *stack)) {
    run_immediately(*info, *stack);
  }
}

void claim_composite_ops() {
  static auto* library =
      new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::XLA, __FILE__, __LINE__);
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (!op || !name.name.starts_with("aten::")) continue;
    if (should_claim(*op)) library->impl(c10::toString(name).c_str(), recorder());
    if (should_decompose(*op)) {
      library->impl(c10::toString(name).c_str(),
                    torch::CppFunction::makeFromBoxedFunction<&decompose>());
    }
  }
}

TORCH_LIBRARY_IMPL(_, XLA, m) { m.fallback(recorder()); }

}  // namespace lazuli::record
