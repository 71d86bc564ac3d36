// PyTorch's common distributions, written over the primitives of `run/ops/random.cpp`. ATen's
// own templates check the arguments.

#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/DistributionTemplates.h>
#include <ATen/native/TensorFactories.h>
#include <ATen/ops/dropout_native.h>
#include <ATen/ops/native_dropout.h>
#include <ATen/ops/native_dropout_backward.h>
#include <ATen/ops/ones_like.h>
#include <ATen/ops/searchsorted.h>
#include <torch/library.h>

#include <limits>

#include "record/base/generator.h"

namespace lazuli::record {
namespace {

namespace checked = at::native::templates;
using at::Scalar;
using at::Tensor;
using Source = std::optional<at::Generator>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class Signature>
auto primitive(const char* name) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<Signature>();
}

template <class... Parameters>
using Draw = Tensor&(Tensor&, const Scalar&, Parameters...);

/// An "xla" generator sends an op here even if its tensors are elsewhere.
int64_t key_for(const Tensor& self, const Source& source) {
  TORCH_CHECK(self.is_xla(), "Expected a '", self.device().type(),
              "' device type for generator but found 'xla'");
  return next_key(source, self.get_device());
}

void check_floating(const Tensor& x, const char* op) {
  TORCH_CHECK_NOT_IMPLEMENTED(x.is_floating_point(), '"', op, "\" not implemented for '",
                              x.scalar_type(), "'");
}

Tensor checked_within(const Tensor& x, double low, double high, std::string_view message) {
  static const auto op =
      primitive<Tensor(const Tensor&, double, double, std::string_view)>("lazuli::checked_within");
  return op.call(x, low, high, message);
}

// The kernels that ATen's templates call once they have checked the arguments.

template <class>
struct Uniform {
  void operator()(at::TensorIteratorBase& iterator, double low, double high, const Source& source) {
    static const auto op = primitive<Draw<double, double>>("lazuli::draw_uniform_");
    Tensor self = iterator.tensor(0);
    op.call(self, key_for(self, source), low, high);
  }
};

template <class>
struct Normal {
  void operator()(Tensor& self, double mean, double deviation, const Source& source) {
    static const auto op = primitive<Draw<double, double>>("lazuli::draw_normal_");
    check_floating(self, "normal_");
    at::assert_no_internal_overlap(self);
    op.call(self, key_for(self, source), mean, deviation);
  }
};

template <class>
struct Exponential {
  void operator()(at::TensorIteratorBase& iterator, double rate, const Source& source) {
    static const auto op = primitive<Draw<double>>("lazuli::draw_exponential_");
    Tensor self = iterator.tensor(0);
    TORCH_CHECK(self.is_floating_point(), "Exponential distribution is a continuous probability ",
                "distribution. dtype must be a floating point but you specified ", self.dtype());
    op.call(self, key_for(self, source), rate);
  }
};

template <class>
struct Bernoulli {
  void operator()(Tensor& self, double p, const Source& source) {
    static const auto op = primitive<Draw<double>>("lazuli::draw_bernoulli_");
    check_real(self);
    op.call(self, key_for(self, source), p);
  }

  void operator()(Tensor& self, const Tensor& p, const Source& source) {
    check_real(self);
    check_floating(p, "bernoulli_");
    const auto dtype = p.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
    const Tensor draws = self.new_empty(self.sizes(), dtype).uniform_(0, 1, source);
    const Tensor local = p.to(self.device()).expand_as(self);
    self.copy_(draws.lt(checked_within(local, 0, 1, "bernoulli expects all of p to be in [0, 1]")));
  }

  static void check_real(const Tensor& self) {
    if (self.is_complex()) check_floating(self, "bernoulli_");
  }
};

template <class>
struct Integers {
  /// A `count` of 0 stands for 2^64.
  void operator()(at::TensorIteratorBase& iterator, uint64_t count, int64_t low,
                  const Source& source) {
    static const auto op = primitive<Draw<const Scalar&, const Scalar&>>("lazuli::draw_integers_");
    Tensor self = iterator.tensor(0);
    op.call(self, key_for(self, source), low, static_cast<int64_t>(count));
  }

  void operator()(at::TensorIteratorBase& iterator, const Source& source) {
    const auto dtype = iterator.dtype();
    TORCH_CHECK(
        dtype == at::kLong || dtype == at::kDouble || dtype == at::kFloat || dtype == at::kBFloat16,
        "random_ over all 64 bits handles only int64, double, float and bfloat16");
    (*this)(iterator, 0, 0, source);
  }
};

Tensor& random_between(Tensor& self, int64_t low, std::optional<int64_t> high, Source source) {
  return checked::random_from_to_impl<Integers, void>(self, low, high, std::move(source));
}

Tensor& random_below(Tensor& self, int64_t high, Source source) {
  return random_between(self, 0, high, std::move(source));
}

Tensor& random_any(Tensor& self, Source source) {
  if (self.is_complex()) check_floating(self, "random_");
  return random_between(self, 0, std::nullopt, std::move(source));
}

// ATen's templates read a tensor of deviations on the host to check it, which would end the step.

Tensor& scale_normal(at::IntArrayRef shape, const Tensor& deviation, Source source, Tensor& out) {
  TORCH_CHECK(!deviation.is_complex(), "normal expects standard deviation to be non-complex");
  const Tensor real = deviation.is_floating_point() ? deviation : deviation.to(at::kDouble);
  const Tensor scale =
      checked_within(real, 0, kInfinity, "normal expects all elements of std >= 0.0");
  at::native::resize_output(out, shape);
  return out.normal_(0, 1, std::move(source)).mul_(scale);
}

Tensor& normal_of_deviations_out(double mean, const Tensor& deviation, Source source, Tensor& out) {
  return scale_normal(deviation.sizes(), deviation, std::move(source), out).add_(mean);
}

Tensor normal_of_deviations(double mean, const Tensor& deviation, Source source) {
  Tensor out = deviation.new_empty(deviation.sizes());
  return normal_of_deviations_out(mean, deviation, std::move(source), out);
}

Tensor& normal_of_both_out(const Tensor& mean, const Tensor& deviation, Source source,
                           Tensor& out) {
  const auto shape = at::infer_size(mean.sizes(), deviation.sizes());
  return scale_normal(shape, deviation, std::move(source), out).add_(mean);
}

Tensor normal_of_both(const Tensor& mean, const Tensor& deviation, Source source) {
  Tensor out = mean.new_empty({0});
  return normal_of_both_out(mean, deviation, std::move(source), out);
}

Tensor& normal_of_means_out(const Tensor& mean, double deviation, Source source, Tensor& out) {
  return checked::normal_out_impl<Normal, void>(out, mean, deviation, std::move(source));
}

Tensor normal_of_means(const Tensor& mean, double deviation, Source source) {
  return checked::normal_impl<Normal, void>(mean, deviation, std::move(source));
}

template <class Probability>
Tensor& bernoulli(Tensor& self, Probability p, Source source) {
  return checked::bernoulli_impl_<Bernoulli, void>(self, p, std::move(source));
}

Tensor& bernoulli_out(const Tensor& p, Source source, Tensor& out) {
  return checked::bernoulli_out_impl<Bernoulli, void>(out, p, std::move(source));
}

/// The order that sorts random 63-bit keys.
Tensor& randperm_out(int64_t n, Source source, Tensor& out) {
  TORCH_CHECK(n >= 0, "n must be non-negative, got", n);
  at::native::check_supported_max_int_with_precision(n, out);
  out.resize_({n});
  return out.copy_(out.new_empty({n}, at::kLong).random_(std::move(source)).argsort());
}

/// Without replacement, a race between exponential clocks; with it, the inverse of the cumulative
/// distribution.
// NOLINTNEXTLINE(performance-unnecessary-value-param): the dispatcher fixes the signature.
Tensor multinomial(const Tensor& weights, int64_t count, bool replacement, Source source) {
  TORCH_CHECK(weights.dim() == 1 || weights.dim() == 2, "prob_dist must be 1 or 2 dim");
  TORCH_CHECK(weights.is_floating_point(),
              "multinomial only supports floating-point dtypes for input, got: ", weights.dtype());
  TORCH_CHECK(count > 0, "cannot sample n_sample <= 0 samples");
  TORCH_CHECK(replacement || count <= weights.size(-1),
              "cannot sample n_sample > prob_dist.size(-1) samples without replacement");
  TORCH_CHECK(weights.size(-1) <= 1 << 24, "number of categories cannot exceed 2^24");
  TORCH_CHECK(weights.size(-1) > 0, "cannot sample from no categories");
  const Tensor given = weights.to(at::kDouble);
  const Tensor p = checked_within(
      given / given.sum(-1, true).abs(), 0, 1,
      "probability tensor contains either `inf`, `nan` or element < 0, or sums to 0");
  if (replacement && count > 1) {
    std::vector<int64_t> shape = p.sizes().vec();
    shape.back() = count;
    const Tensor limits = p.cumsum(-1).contiguous();
    const Tensor draws = p.new_empty(shape).uniform_(0, 1, source) * limits.narrow(-1, -1, 1);
    return at::searchsorted(limits, draws, /*out_int32=*/false, /*right=*/true);
  }
  const Tensor speeds = p / at::empty_like(p, at::kFloat).exponential_(1, source);
  return count == 1 ? speeds.argmax(-1, true) : std::get<1>(speeds.topk(count));
}

Tensor& multinomial_out(const Tensor& weights, int64_t count, bool replacement, Source source,
                        Tensor& out) {
  TORCH_CHECK(out.scalar_type() == at::kLong,
              "multinomial expects Long tensor out, got: ", out.scalar_type());
  const Tensor samples = record::multinomial(weights, count, replacement, std::move(source));
  at::native::resize_output(out, samples.sizes());
  return out.copy_(samples);
}

std::tuple<Tensor, Tensor> native_dropout(const Tensor& x, double p, std::optional<bool> train) {
  if (!train.value_or(true)) return {x.clone(), at::ones_like(x, at::kBool)};
  const Tensor mask = at::empty_like(x, at::kBool).bernoulli_(1 - p);
  TORCH_CHECK(x.is_floating_point() || x.is_complex() || x.numel() == 0,
              "result type Float can't be cast to the desired output type ", x.scalar_type());
  return {at::native_dropout_backward(x, mask, p == 1 ? 0 : 1 / (1 - p)), mask};
}

/// If so, dropout goes through `native_dropout`, whose backward keeps a byte per element. ATen's
/// general form deals with the other cases, errors included.
bool draws_a_mask(const Tensor& x, double p, bool train) {
  return train && p > 0 && p < 1 && x.is_floating_point() && x.sym_numel() != 0;
}

Tensor dropout(const Tensor& x, double p, bool train) {
  if (!draws_a_mask(x, p, train)) return at::native::dropout(x, p, train);
  return std::get<0>(at::native_dropout(x, p, train));
}

Tensor& dropout_in_place(Tensor& x, double p, bool train) {
  if (!draws_a_mask(x, p, train)) return at::native::dropout_(x, p, train);
  return x.copy_(record::dropout(x, p, train));
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, XLA, m) {
  m.impl("uniform_", checked::uniform_impl_<Uniform, void>);
  m.impl("exponential_", checked::exponential_impl_<Exponential, void>);
  m.impl("normal_", checked::normal_impl_<Normal, void>);
  m.impl("normal.Tensor_float", normal_of_means);
  m.impl("normal.Tensor_float_out", normal_of_means_out);
  m.impl("normal.float_Tensor", normal_of_deviations);
  m.impl("normal.float_Tensor_out", normal_of_deviations_out);
  m.impl("normal.Tensor_Tensor", normal_of_both);
  m.impl("normal.Tensor_Tensor_out", normal_of_both_out);
  m.impl("bernoulli_.float", bernoulli<double>);
  m.impl("bernoulli_.Tensor", bernoulli<const Tensor&>);
  m.impl("bernoulli.out", bernoulli_out);
  m.impl("random_", random_any);
  m.impl("random_.to", random_below);
  m.impl("random_.from", random_between);
  m.impl("randperm.generator_out", randperm_out);
  m.impl("multinomial", multinomial);
  m.impl("multinomial.out", multinomial_out);
  m.impl("native_dropout", native_dropout);
  m.impl("dropout", dropout);
  m.impl("dropout_", dropout_in_place);
}

TORCH_LIBRARY_IMPL(aten, AutogradXLA, m) {
  m.impl("dropout", dropout);
  m.impl("dropout_", dropout_in_place);
}

}  // namespace lazuli::record
