// The recurrence of an LSTM as one op, so that it is recorded once rather than thirty times per
// time step. These define it; `kernels/product/lstm.cpp` is what usually runs.

#include "run/ops/lstm.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/sigmoid_backward.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tanh_backward.h>
#include <ATen/ops/zeros_like.h>
#include <torch/library.h>

namespace lazuli::run {
namespace {

using at::Tensor;

/// The gradients of `inputs` and of the first c, from those of each step's h and of the last c.
std::tuple<Tensor, Tensor> lstm_steps_backward(const Tensor& grad_h, const Tensor& grad_c,
                                               const Tensor& c, const Tensor& cells,
                                               const Tensor& gates, const Tensor& weight) {
  std::vector<Tensor> pulls(gates.size(0));
  Tensor from_next = at::zeros_like(c);
  Tensor dc = grad_c;
  for (int64_t t = gates.size(0) - 1; t >= 0; --t) {
    const std::vector<Tensor> gate = gates[t].chunk(4, 1);
    const Tensor dh = grad_h[t] + from_next;
    const Tensor squashed = cells[t].tanh();
    dc = dc + at::tanh_backward(dh * gate[3], squashed);
    pulls[t] = at::cat(
        {at::sigmoid_backward(dc * gate[2], gate[0]),
         at::sigmoid_backward(dc * (t > 0 ? cells[t - 1] : c), gate[1]),
         at::tanh_backward(dc * gate[0], gate[2]), at::sigmoid_backward(dh * squashed, gate[3])},
        1);
    dc = dc * gate[1];
    from_next = pulls[t].mm(weight);
  }
  return {at::stack(pulls), dc.contiguous()};
}

}  // namespace

std::tuple<Tensor, Tensor, Tensor> lstm_steps(const Tensor& inputs, const Tensor& h,
                                              const Tensor& c, const Tensor& weight) {
  std::vector<Tensor> hs, cs, gates;
  for (const Tensor& input : inputs.unbind()) {
    const std::vector<Tensor> sums =
        input.addmm(hs.empty() ? h : hs.back(), weight.t()).chunk(4, 1);
    const std::vector gate{sums[0].sigmoid(), sums[1].sigmoid(), sums[2].tanh(), sums[3].sigmoid()};
    cs.push_back(gate[1] * (cs.empty() ? c : cs.back()) + gate[0] * gate[2]);
    hs.push_back(gate[3] * cs.back().tanh());
    gates.push_back(at::cat(gate, 1));
  }
  return {at::stack(hs), at::stack(cs), at::stack(gates)};
}

TORCH_LIBRARY_FRAGMENT(lazuli, m) {
  m.def("lstm_steps(Tensor inputs, Tensor h, Tensor c, Tensor weight) -> (Tensor, Tensor, Tensor)",
        torch::dispatch(c10::DispatchKey::CPU, lstm_steps));
  m.def(
      "lstm_steps_backward(Tensor grad_h, Tensor grad_c, Tensor c, Tensor cells, Tensor gates, "
      "Tensor weight) -> (Tensor, Tensor)",
      torch::dispatch(c10::DispatchKey::CPU, lstm_steps_backward));
}

}  // namespace lazuli::run
