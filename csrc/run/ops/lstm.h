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

}  // namespace lazuli::run
