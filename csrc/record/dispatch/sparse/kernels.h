#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <optional>
#include <tuple>
#include <utility>

/// A sparse tensor on the device is PyTorch's own type, whose indices and values are dense "xla"
/// tensors. An op on it runs in one of three ways: by a *formula* of dense ops, which are recorded;
/// by a kernel of PyTorch's that is such a formula; or at once, by the CPU's kernel.
namespace lazuli::record::sparse {

/// Gives a kernel to each op that has one for the CPU's sparse tensors, and no formula.
void claim_ops();

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack);

/// The result of a formula. It gives none for a call that it does not cover, or that is invalid.
using Result = std::optional<at::Tensor>;

template <class Value, class... Parameters>
bool try_formula(std::optional<Value> (*formula)(Parameters...), size_t count,
                 torch::jit::Stack& stack) {
  const auto arguments = torch::jit::last(stack, count);
  const std::optional<Value> result = [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return formula(arguments[kIndex].template to<std::decay_t<Parameters>>()...);
  }(std::index_sequence_for<Parameters...>());
  if (!result) return false;
  torch::jit::drop(stack, count);
  if constexpr (std::is_same_v<Value, at::Tensor>) {
    stack.emplace_back(*result);
  } else {
    stack.insert(stack.end(), result->begin(), result->end());
  }
  return true;
}

/// Whether all of the tensors are on one device, and none is a number in disguise.
bool are_together(c10::ArrayRef<c10::IValue> arguments);

template <auto kFormula>
void formula_or_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const size_t count = op.schema().arguments().size();
  if (!are_together(torch::jit::last(*stack, count)) || !try_formula(kFormula, count, *stack))
    run_on_cpu(op, stack);
}

/// A kernel from a function of the op's first arguments. What that declines goes to the CPU.
template <auto kFormula>
torch::CppFunction formula() {
  return torch::CppFunction::makeFromBoxedFunction<&formula_or_cpu<kFormula>>();
}

}  // namespace lazuli::record::sparse
