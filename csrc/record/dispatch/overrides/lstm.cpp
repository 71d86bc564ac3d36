// On the CPU, PyTorch gives a whole LSTM layer to oneDNN. On other devices it unrolls the cells,
// and recording those would take longer than oneDNN does.

#include "run/ops/lstm.h"

#include <ATen/TensorOperators.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/lstm.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/stack.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "support/settings.h"

namespace lazuli::record {
namespace {

using at::Tensor;
using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

variable_list call(const char* name, const variable_list& arguments) {
  torch::jit::Stack stack(arguments.begin(), arguments.end());
  const at::AutoDispatchBelowADInplaceOrView below;
  c10::Dispatcher::singleton().findSchemaOrThrow(name, "").callBoxed(stack);
  variable_list results;
  for (const c10::IValue& result : stack) results.push_back(result.toTensor());
  return results;
}

/// From `inputs`, the first h and c, and the weight, to each step's h and the last c.
struct Steps : torch::autograd::Function<Steps> {
  static variable_list forward(AutogradContext* context, const Tensor& inputs, const Tensor& h,
                               const Tensor& c, const Tensor& weight) {
    const variable_list results = call("lazuli::lstm_steps", {inputs, h, c, weight});
    context->save_for_backward({inputs, h, c, weight, results[0], results[1], results[2]});
    return {results[0], results[1][-1].clone()};
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list saved = context->get_saved_variables();
    if (c10::GradMode::is_enabled() || at::areAnyTensorSubclassLike(grads))
      return backward_in_plain_ops({saved.begin(), saved.begin() + 4}, grads);
    const Tensor& weight = saved[3];
    const variable_list pulls =
        call("lazuli::lstm_steps_backward",
             {grads[0].contiguous(), grads[1].contiguous(), saved[2], saved[5], saved[6], weight});
    const Tensor first = pulls[0][0];
    const Tensor later = pulls[0].slice(0, 1).flatten(0, 1);
    const Tensor grad_weight =
        first.t().mm(saved[1]).addmm(later.t(), saved[4].slice(0, 0, -1).flatten(0, 1));
    return {pulls[0], first.mm(weight), pulls[1], grad_weight};
  }

  /// These can be differentiated again, and take a batch of gradients.
  static variable_list backward_in_plain_ops(variable_list inputs, const variable_list& grads) {
    const bool create_graph = c10::GradMode::is_enabled();
    const c10::AutoGradMode tracked(true);
    for (Tensor& x : inputs) x = x.requires_grad() ? x.alias() : x.detach().requires_grad_();
    const auto [hs, cs, gates] = run::lstm_steps(inputs[0], inputs[1], inputs[2], inputs[3]);
    return torch::autograd::grad({hs, cs[-1]}, inputs, grads, create_graph, create_graph);
  }
};

/// Whether one of `torch.func`'s transforms, or forward mode, has to see each op on it.
bool is_transformed(const Tensor& x) {
  return at::isTensorSubclassLike(x) || x._fw_grad(0).defined();
}

/// Each step's h, and the last c.
variable_list run_steps(const Tensor& inputs, const Tensor& h, const Tensor& c,
                        const Tensor& weight) {
  if (std::ranges::none_of(std::array{inputs, h, c, weight}, is_transformed))
    return Steps::apply(inputs, h, c, weight);
  const auto [hs, cs, gates] = run::lstm_steps(inputs, h, c, weight);
  return {hs, cs[-1]};
}

/// Whether the call is plain and valid. ATen's general form deals with the rest, errors included.
bool suits(const Tensor& input, at::TensorList state, at::TensorList params, int64_t cells,
           int64_t per_cell, bool batch_first) {
  const auto is_plain = [](const Tensor& x) {
    return x.is_xla() && x.scalar_type() == at::kFloat && x.numel() > 0;
  };
  // XLA cannot take the recurrence as one op. ATen's cells write in place, which `vmap` refuses.
  if ((settings().plan != Plan::kAuto && !is_transformed(input)) || state.size() != 2 ||
      cells < 1 || std::ssize(params) != cells * per_cell || !is_plain(input) || input.dim() != 3 ||
      !std::ranges::all_of(state, is_plain) || !std::ranges::all_of(params, is_plain)) {
    return false;
  }
  const std::array shape{cells, input.size(batch_first ? 0 : 1), params[1].size(-1)};
  for (int64_t i = 0; i < cells; ++i) {
    if (params[i * per_cell + 1].sizes() != at::IntArrayRef{4 * shape[2], shape[2]} ||
        params[i * per_cell].size(0) != 4 * shape[2])
      return false;
  }
  return state[0].sizes() == at::IntArrayRef(shape) && state[1].sizes() == at::IntArrayRef(shape);
}

std::tuple<Tensor, Tensor, Tensor> lstm(const Tensor& input, at::TensorList state,
                                        at::TensorList params, bool has_biases, int64_t layers,
                                        double dropout, bool train, bool bidirectional,
                                        bool batch_first) {
  const int64_t directions = bidirectional ? 2 : 1;
  const int64_t per_cell = has_biases ? 4 : 2;
  if (!suits(input, state, params, layers * directions, per_cell, batch_first)) {
    return at::native::lstm(input, state, params, has_biases, layers, dropout, train, bidirectional,
                            batch_first);
  }
  Tensor x = (batch_first ? input.transpose(0, 1) : input).contiguous();
  variable_list last_h, last_c;
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (layer > 0) x = at::dropout(x, dropout, train);
    variable_list outputs;
    for (int64_t cell = layer * directions; cell < (layer + 1) * directions; ++cell) {
      const at::TensorList own = params.slice(cell * per_cell, per_cell);
      const auto in_order = [&](const Tensor& sequence) {
        return cell % directions == 1 ? sequence.flip(0) : sequence;
      };
      const Tensor inputs =
          at::linear(in_order(x), own[0], has_biases ? own[2] + own[3] : Tensor());
      const variable_list results = run_steps(inputs, state[0][cell].contiguous(),
                                              state[1][cell].contiguous(), own[1].contiguous());
      outputs.push_back(in_order(results[0]));
      last_h.push_back(results[0][-1]);
      last_c.push_back(results[1]);
    }
    x = bidirectional ? at::cat(outputs, 2) : outputs[0];
  }
  return {batch_first ? x.transpose(0, 1) : x, at::stack(last_h), at::stack(last_c)};
}

}  // namespace

/// On the CPU, autocast gives oneDNN the whole layer in 16 bits, and it sums in float32.
std::tuple<Tensor, Tensor, Tensor> lstm_under_autocast(const Tensor& input, at::TensorList state,
                                                       at::TensorList params, bool has_biases,
                                                       int64_t layers, double dropout, bool train,
                                                       bool bidirectional, bool batch_first) {
  const bool projects = state.size() == 2 && state[0].size(-1) != state[1].size(-1);
  const bool suits_onednn =
      input.scalar_type() == at::kFloat || input.scalar_type() == at::kBFloat16;
  if (projects || !suits_onednn || input.numel() == 0 || !at::globalContext().userEnabledMkldnn()) {
    return at::native::lstm(input, state, params, has_biases, layers, dropout, train, bidirectional,
                            batch_first);
  }
  const c10::impl::ExcludeDispatchKeyGuard uncast(c10::DispatchKey::AutocastXLA);
  const at::ScalarType narrow = at::autocast::get_autocast_dtype(at::kXLA);
  // Device memory has no kernel for the recurrence, and is faster in 16 bits.
  const at::ScalarType computed = settings().device_memory ? narrow : at::kFloat;
  const auto rounded = [&](at::TensorList tensors) {
    variable_list all;
    for (const Tensor& x : tensors) all.push_back(x.to(narrow).to(computed));
    return all;
  };
  const auto [output, h, c] =
      at::lstm(rounded(input)[0], rounded(state), rounded(params), has_biases, layers, dropout,
               train, bidirectional, batch_first);
  return {output.to(narrow), h.to(narrow), c.to(narrow)};
}

TORCH_LIBRARY_IMPL(aten, AutocastXLA, m) { m.impl("lstm.input", &lstm_under_autocast); }
TORCH_LIBRARY_IMPL(aten, AutogradXLA, m) { m.impl("lstm.input", &lstm); }
TORCH_LIBRARY_IMPL(aten, XLA, m) { m.impl("lstm.input", &lstm); }

}  // namespace lazuli::record
