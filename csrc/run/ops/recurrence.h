#pragma once

#include <ATen/core/Tensor.h>

#include <tuple>

namespace lazuli::run {

/// One direction of one LSTM layer, in ATen's ops. `inputs` (time, batch, 4 x hidden) holds what
/// the layer's input and its biases add to the gates. It gives each step's h, c and activated
/// gates.
std::tuple<at::Tensor, at::Tensor, at::Tensor> lstm_steps(const at::Tensor& inputs,
                                                          const at::Tensor& h, const at::Tensor& c,
                                                          const at::Tensor& weight);

/// The same for a GRU, which gives each step's h, and its three gates with the part of the last one
/// that the first scales. `bias` belongs to `weight`.
std::tuple<at::Tensor, at::Tensor> gru_steps(const at::Tensor& inputs, const at::Tensor& h,
                                             const at::Tensor& weight, const at::Tensor& bias);

}  // namespace lazuli::run
