// PyTorch unrolls the cells of a GRU, and on other devices than the CPU those of an LSTM too.
// Recording them would take longer than running them, so a layer's recurrence is one op here.

#include "run/ops/recurrence.h"

#include <ATen/TensorOperators.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/autocast_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/gru_native.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/lstm.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/stack.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include "record/base/modes.h"
#include "record/dispatch/overrides/transforms.h"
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

/// Whether a gradient has to come from plain ops, which can be differentiated again and take a
/// batch of gradients.
bool needs_plain_ops(const variable_list& grads) {
  return c10::GradMode::is_enabled() || at::areAnyTensorSubclassLike(grads);
}

/// The first four tensors that were saved are the arguments of `Steps::in_plain_ops`.
template <class Steps>
variable_list backward_in_plain_ops(const variable_list& saved, const variable_list& grads) {
  const bool create_graph = c10::GradMode::is_enabled();
  const c10::AutoGradMode tracked(true);
  variable_list inputs(saved.begin(), saved.begin() + 4);
  for (Tensor& x : inputs) x = x.requires_grad() ? x.alias() : x.detach().requires_grad_();
  return torch::autograd::grad(Steps::in_plain_ops(inputs[0], inputs[1], inputs[2], inputs[3]),
                               inputs, grads, create_graph, create_graph);
}

/// The gradient of the weight that takes each step's h to the next, from those of the products.
Tensor weight_gradient(const Tensor& pulls, const Tensor& first_h, const Tensor& hs) {
  const Tensor later = pulls.slice(0, 1).flatten(0, 1);
  return pulls[0].t().mm(first_h).addmm(later.t(), hs.slice(0, 0, -1).flatten(0, 1));
}

/// From `inputs`, the first h and c, and the weight, to each step's h and the last c.
struct LstmSteps : torch::autograd::Function<LstmSteps> {
  static variable_list in_plain_ops(const Tensor& inputs, const Tensor& h, const Tensor& c,
                                    const Tensor& weight) {
    const auto [hs, cs, gates] = run::lstm_steps(inputs, h, c, weight);
    return {hs, cs[-1]};
  }

  static variable_list forward(AutogradContext* context, const Tensor& inputs, const Tensor& h,
                               const Tensor& c, const Tensor& weight) {
    const variable_list results = call("lazuli::lstm_steps", {inputs, h, c, weight});
    context->save_for_backward({inputs, h, c, weight, results[0], results[1], results[2]});
    return {results[0], results[1][-1].clone()};
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list saved = context->get_saved_variables();
    if (needs_plain_ops(grads)) return backward_in_plain_ops<LstmSteps>(saved, grads);
    const Tensor& weight = saved[3];
    const variable_list pulls =
        call("lazuli::lstm_steps_backward",
             {grads[0].contiguous(), grads[1].contiguous(), saved[2], saved[5], saved[6], weight});
    return {pulls[0], pulls[0][0].mm(weight), pulls[1],
            weight_gradient(pulls[0], saved[1], saved[4])};
  }
};

/// From `inputs`, the first h, the weight and its bias, to each step's h.
struct GruSteps : torch::autograd::Function<GruSteps> {
  static variable_list in_plain_ops(const Tensor& inputs, const Tensor& h, const Tensor& weight,
                                    const Tensor& bias) {
    return {std::get<0>(run::gru_steps(inputs, h, weight, bias))};
  }

  static variable_list forward(AutogradContext* context, const Tensor& inputs, const Tensor& h,
                               const Tensor& weight, const Tensor& bias) {
    const variable_list results = call("lazuli::gru_steps", {inputs, h, weight, bias});
    context->save_for_backward({inputs, h, weight, bias, results[0], results[1]});
    // Eager lets the caller write to the result.
    return {results[0].clone()};
  }

  static variable_list backward(AutogradContext* context, const variable_list& grads) {
    const variable_list saved = context->get_saved_variables();
    if (needs_plain_ops(grads)) return backward_in_plain_ops<GruSteps>(saved, grads);
    const variable_list pulls = call("lazuli::gru_steps_backward", {grads[0].contiguous(), saved[1],
                                                                    saved[4], saved[5], saved[2]});
    return {pulls[0], pulls[2], weight_gradient(pulls[1], saved[1], saved[4]),
            pulls[1].sum(at::IntArrayRef{0, 1})};
  }
};

template <class Steps>
variable_list run_steps(const Tensor& inputs, const Tensor& a, const Tensor& b, const Tensor& c) {
  if (std::ranges::any_of(std::array{inputs, a, b, c}, is_transformed))
    return Steps::in_plain_ops(inputs, a, b, c);
  return Steps::apply(inputs, a.contiguous(), b.contiguous(), c.contiguous());
}

/// The arguments that all recurrent layers take.
struct Layers {
  /// Whether the call is plain and valid. ATen's general form deals with the rest, errors included.
  bool suit(const Tensor& input, at::TensorList state, int64_t gates) const {
    const auto is_plain = [](const Tensor& x) {
      return x.is_xla() && x.scalar_type() == at::kFloat &&
             !x.unsafeGetTensorImpl()->has_symbolic_sizes_strides() && x.numel() > 0;
    };
    const int64_t cells = count * directions();
    // XLA cannot take the recurrence as one op. ATen's cells write in place, which `vmap` refuses.
    if ((settings().plan != Plan::kAuto && !is_transformed(input)) || modes::is_apart() ||
        cells < 1 || std::ssize(params) != cells * per_cell() || !is_plain(input) ||
        input.dim() != 3 || !std::ranges::all_of(params, is_plain)) {
      return false;
    }
    const std::array shape{cells, input.size(batch_first ? 0 : 1), params[1].size(-1)};
    const int64_t width = gates * shape[2];
    for (int64_t i = 0; i < cells; ++i) {
      const at::TensorList own = params.slice(i * per_cell(), per_cell());
      if (own[1].sizes() != at::IntArrayRef{width, shape[2]} || own[0].dim() != 2 ||
          own[0].size(0) != width || (has_biases && own[3].sizes() != at::IntArrayRef(width))) {
        return false;
      }
    }
    return std::ranges::all_of(
        state, [&](const Tensor& x) { return is_plain(x) && x.sizes() == at::IntArrayRef(shape); });
  }

  /// The output and each cell's last h. `recur(sequence, cell, its parameters)` gives each step's
  /// h.
  template <class Recur>
  std::tuple<Tensor, Tensor> run(const Tensor& input, Recur recur) const {
    Tensor x = (batch_first ? input.transpose(0, 1) : input).contiguous();
    variable_list last_h;
    for (int64_t layer = 0; layer < count; ++layer) {
      if (layer > 0) x = at::dropout(x, dropout, train);
      variable_list outputs;
      for (int64_t cell = layer * directions(); cell < (layer + 1) * directions(); ++cell) {
        const auto in_order = [&](const Tensor& sequence) {
          return cell % directions() == 1 ? sequence.flip(0) : sequence;
        };
        const Tensor hs = recur(in_order(x), cell, params.slice(cell * per_cell(), per_cell()));
        outputs.push_back(in_order(hs));
        last_h.push_back(hs[-1]);
      }
      x = bidirectional ? at::cat(outputs, 2) : outputs[0];
    }
    return {batch_first ? x.transpose(0, 1) : x, at::stack(last_h)};
  }

  int64_t directions() const { return bidirectional ? 2 : 1; }
  int64_t per_cell() const { return has_biases ? 4 : 2; }

  at::TensorList params;
  bool has_biases;
  int64_t count;
  double dropout;
  bool train, bidirectional, batch_first;
};

std::tuple<Tensor, Tensor, Tensor> lstm(const Tensor& input, at::TensorList state,
                                        at::TensorList params, bool has_biases, int64_t count,
                                        double dropout, bool train, bool bidirectional,
                                        bool batch_first) {
  const Layers layers{params, has_biases, count, dropout, train, bidirectional, batch_first};
  if (state.size() != 2 || !layers.suit(input, state, 4)) {
    return at::native::lstm(input, state, params, has_biases, count, dropout, train, bidirectional,
                            batch_first);
  }
  variable_list last_c;
  const auto [output, h] =
      layers.run(input, [&](const Tensor& x, int64_t cell, at::TensorList own) {
        const Tensor inputs = at::linear(x, own[0], has_biases ? own[2] + own[3] : Tensor());
        const variable_list results =
            run_steps<LstmSteps>(inputs, state[0][cell], state[1][cell], own[1]);
        last_c.push_back(results[1]);
        return results[0];
      });
  return {output, h, at::stack(last_c)};
}

std::tuple<Tensor, Tensor> gru(const Tensor& input, const Tensor& state, at::TensorList params,
                               bool has_biases, int64_t count, double dropout, bool train,
                               bool bidirectional, bool batch_first) {
  const Layers layers{params, has_biases, count, dropout, train, bidirectional, batch_first};
  // Under autocast each cell's products are in 16 bits.
  if (at::autocast::is_autocast_enabled(at::kXLA) || is_transformed(input) ||
      !layers.suit(input, state, 3)) {
    return at::native::gru(input, state, params, has_biases, count, dropout, train, bidirectional,
                           batch_first);
  }
  return layers.run(input, [&](const Tensor& x, int64_t cell, at::TensorList own) {
    const Tensor inputs = at::linear(x, own[0], has_biases ? own[2] : Tensor());
    const Tensor bias = has_biases ? own[3] : own[1].new_zeros(own[1].size(0));
    return run_steps<GruSteps>(inputs, state[cell], own[1], bias)[0];
  });
}

void register_layers(torch::Library& library) {
  library.impl("lstm.input", &lstm);
  library.impl("gru.input", &gru);
}

}  // namespace

/// On the CPU, autocast gives oneDNN the whole layer in 16 bits, and it sums in float32.
std::tuple<Tensor, Tensor, Tensor> lstm_under_autocast(const Tensor& input, at::TensorList state,
                                                       at::TensorList params, bool has_biases,
                                                       int64_t layers, double dropout, bool train,
                                                       bool bidirectional, bool batch_first) {
  const bool projects = state.size() == 2 && state[0].sym_size(-1) != state[1].sym_size(-1);
  const bool suits_onednn =
      input.scalar_type() == at::kFloat || input.scalar_type() == at::kBFloat16;
  if (projects || !suits_onednn || input.sym_numel() == 0 ||
      !at::globalContext().userEnabledMkldnn()) {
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
TORCH_LIBRARY_IMPL(aten, AutogradXLA, m) { register_layers(m); }
TORCH_LIBRARY_IMPL(aten, XLA, m) { register_layers(m); }

}  // namespace lazuli::record
