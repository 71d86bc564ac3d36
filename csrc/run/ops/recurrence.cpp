// The recurrence of an LSTM or a GRU as one op, so that it is recorded once rather than thirty
// times per time step. These define it; `kernels/product/` has what usually runs.

#include "run/ops/recurrence.h"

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

/// The gradients of `inputs`, of each step's product with the weight, and of the first h.
std::tuple<Tensor, Tensor, Tensor> gru_steps_backward(const Tensor& grad_h, const Tensor& h,
                                                      const Tensor& states, const Tensor& gates,
                                                      const Tensor& weight) {
  std::vector<Tensor> to_inputs(gates.size(0)), to_products(gates.size(0));
  Tensor from_next = at::zeros_like(h);
  for (int64_t t = gates.size(0) - 1; t >= 0; --t) {
    const std::vector<Tensor> gate = gates[t].chunk(4, 1);
    const Tensor dh = grad_h[t] + from_next;
    const Tensor fresh = at::tanh_backward(dh - dh * gate[1], gate[2]);
    const Tensor reset = at::sigmoid_backward(fresh * gate[3], gate[0]);
    const Tensor update =
        at::sigmoid_backward(dh * ((t > 0 ? states[t - 1] : h) - gate[2]), gate[1]);
    to_inputs[t] = at::cat({reset, update, fresh}, 1);
    to_products[t] = at::cat({reset, update, fresh * gate[0]}, 1);
    from_next = (dh * gate[1]).addmm(to_products[t], weight);
  }
  return {at::stack(to_inputs), at::stack(to_products), from_next.contiguous()};
}

}  // namespace

std::tuple<Tensor, Tensor> gru_steps(const Tensor& inputs, const Tensor& h, const Tensor& weight,
                                     const Tensor& bias) {
  std::vector<Tensor> hs, gates;
  for (const Tensor& input : inputs.unbind()) {
    const Tensor& last = hs.empty() ? h : hs.back();
    const std::vector<Tensor> x = input.chunk(3, 1);
    const std::vector<Tensor> y = bias.addmm(last, weight.t()).chunk(3, 1);
    const Tensor reset = (x[0] + y[0]).sigmoid();
    const Tensor update = (x[1] + y[1]).sigmoid();
    const Tensor fresh = (x[2] + y[2] * reset).tanh();
    gates.push_back(at::cat({reset, update, fresh, y[2]}, 1));
    hs.push_back((last - fresh) * update + fresh);
  }
  return {at::stack(hs), at::stack(gates)};
}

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
  m.def("gru_steps(Tensor inputs, Tensor h, Tensor weight, Tensor bias) -> (Tensor, Tensor)",
        torch::dispatch(c10::DispatchKey::CPU, gru_steps));
  m.def(
      "gru_steps_backward(Tensor grad_h, Tensor h, Tensor states, Tensor gates, Tensor weight) -> "
      "(Tensor, Tensor, Tensor)",
      torch::dispatch(c10::DispatchKey::CPU, gru_steps_backward));
}

}  // namespace lazuli::run
