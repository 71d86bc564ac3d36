#include <map>

#include "lower/common_formulas.h"
#include "lower/ops/arguments.h"

namespace lazuli::lower {
namespace {

using namespace ir;

/// What the fused optimizers share: lists of tensors with an entry per parameter, gradients that
/// may be scaled, and a step that is skipped if one of them overflowed.
class FusedStep {
 public:
  explicit FusedStep(Op& op) : op_(op) {
    if (op.has("found_inf")) skipped_ = eq(reshape(op.tensor("found_inf"), {}), 1);
  }

  size_t parameter_count() { return list("self").size(); }
  bool has(Op::Name name) { return !list(name).empty(); }

  /// A hyperparameter, as a 0-dim float64.
  Tensor number(Op::Name name) { return reshape(op_.tensor(name, DType::kF64), {}); }
  Tensor steps_taken(size_t i) {
    return reshape(convert(list("state_steps").at(i), DType::kF64), {});
  }

  Tensor read(Op::Name name, size_t i) {
    const Tensor& x = list(name).at(i);
    return convert(x, math_type(x.dtype()));
  }

  void write(Op::Name name, size_t i, const Tensor& value) {
    const Tensor& old = list(name).at(i);
    const Tensor rounded = convert(value, old.dtype());
    op_.update(name, skipped_ ? select(skipped_, old, rounded) : rounded, i);
  }

  /// The gradient to descend. It is unscaled, in place too.
  Tensor gradient(size_t i) {
    Tensor grad = read("grads", i);
    if (op_.has("grad_scale")) {
      grad = grad / reshape(op_.tensor("grad_scale", grad.dtype()), {});
      write("grads", i, grad);
    }
    return op_.flag("maximize") ? -grad : grad;
  }

 private:
  const Tensors& list(Op::Name name) {
    if (!lists_.contains(name)) lists_[name] = op_.tensors(name);
    return lists_[name];
  }

  Op& op_;
  Tensor skipped_;
  std::map<Op::Name, Tensors> lists_;
};

/// `x` times a float64 factor.
Tensor scaled(const Tensor& x, const Tensor& factor) { return x * convert(factor, x.dtype()); }

/// Adds the gradient of an L2 penalty. Without one, an infinite parameter must not make a NaN.
Tensor penalized(const Tensor& grad, const Tensor& parameter, const Tensor& decay) {
  return select(eq(decay, 0), grad, grad + scaled(parameter, decay));
}

Results adam(Op& op, bool decoupled_decay) {
  FusedStep step(op);
  const Tensor rate = step.number("lr");
  const Tensor beta1 = step.number("beta1");
  const Tensor beta2 = step.number("beta2");
  const Tensor decay = step.number("weight_decay");
  const Tensor eps = step.number("eps");
  for (size_t i = 0; i < step.parameter_count(); ++i) {
    Tensor parameter = step.read("self", i);
    Tensor grad = step.gradient(i);
    const DType dtype = parameter.dtype();
    if (decoupled_decay) {
      parameter = scaled(parameter, 1 - rate * decay);
    } else {
      grad = penalized(grad, parameter, decay);
    }
    const Tensor mean = interpolate(step.read("exp_avgs", i), grad, convert(1 - beta1, dtype));
    Tensor square = scaled(step.read("exp_avg_sqs", i), beta2) + scaled(grad, 1 - beta2) * grad;
    step.write("exp_avgs", i, mean);
    step.write("exp_avg_sqs", i, square);
    if (op.flag("amsgrad")) {
      square = maximum(step.read("max_exp_avg_sqs", i), square);
      step.write("max_exp_avg_sqs", i, square);
    }
    const Tensor taken = step.steps_taken(i);
    const Tensor spread =
        scaled(sqrt(square), 1 / sqrt(1 - pow(beta2, taken))) + convert(eps, dtype);
    step.write("self", i, parameter - scaled(mean, rate / (1 - pow(beta1, taken))) / spread);
  }
  return {};
}

LOWER(_fused_adam, kLibrary | kMiniature) { return adam(op, false); }
LOWER(_fused_adamw, kLibrary | kMiniature) { return adam(op, true); }

LOWER(_fused_sgd, kLibrary | kMiniature) {
  FusedStep step(op);
  const Tensor rate = step.number("lr");
  const Tensor momentum = step.number("momentum");
  const Tensor intake = 1 - step.number("dampening");
  const Tensor decay = step.number("weight_decay");
  for (size_t i = 0; i < step.parameter_count(); ++i) {
    const Tensor parameter = step.read("self", i);
    Tensor grad = penalized(step.gradient(i), parameter, decay);
    if (step.has("momentum_buffer_list")) {
      const Tensor velocity =
          op.flag("is_first_step")
              ? grad
              : scaled(step.read("momentum_buffer_list", i), momentum) + scaled(grad, intake);
      step.write("momentum_buffer_list", i, velocity);
      grad = op.flag("nesterov") ? grad + scaled(velocity, momentum) : velocity;
    }
    step.write("self", i, parameter - scaled(grad, rate));
  }
  return {};
}

LOWER(_fused_adagrad, kLibrary | kMiniature) {
  FusedStep step(op);
  const Tensor first_rate = step.number("lr");
  const Tensor rate_decay = step.number("lr_decay");
  const Tensor decay = step.number("weight_decay");
  const Tensor eps = step.number("eps");
  for (size_t i = 0; i < step.parameter_count(); ++i) {
    const Tensor parameter = step.read("self", i);
    const Tensor grad = penalized(step.gradient(i), parameter, decay);
    const Tensor squares = step.read("state_sums", i) + grad * grad;
    const Tensor rate = first_rate / (1 + (step.steps_taken(i) - 1) * rate_decay);
    const Tensor spread = sqrt(squares) + convert(eps, grad.dtype());
    step.write("state_sums", i, squares);
    step.write("self", i, parameter - scaled(grad, rate) / spread);
  }
  return {};
}

LOWER(_amp_foreach_non_finite_check_and_unscale, kLibrary) {
  const Tensor factor = reshape(op.tensor("inv_scale"), {});
  const Tensors grads = op.tensors("self");
  Tensor found = op.tensor("found_inf");
  for (size_t i = 0; i < grads.size(); ++i) {
    const Tensor grad = convert(grads[i], math_type(grads[i].dtype()));
    found = select(min(abs(grad) < kInfinity, all_dims(grad)), found, 1);
    op.update("self", convert(scaled(grad, factor), grads[i].dtype()), i);
  }
  op.update("found_inf", found);
  return {};
}

LOWER(_amp_update_scale) {
  const Tensor scale = op.tensor("self");
  const auto times = [&](Op::Name factor) {
    return convert(convert(scale, DType::kF64) * op.tensor(factor, DType::kF64), scale.dtype());
  };
  const Tensor overflowed = reshape(op.tensor("found_inf", DType::kBool), {});
  const Tensor streak = op.tensor("growth_tracker") + 1;
  const Tensor is_due = eq(streak, op.integer("growth_interval"));
  const Tensor grown = times("scale_growth_factor");
  op.update("growth_tracker", select(overflowed | is_due, 0, streak));
  return select(overflowed, times("scale_backoff_factor"),
                select(is_due & ~is_infinite(grown), grown, scale));
}

}  // namespace
}  // namespace lazuli::lower
