// Batch, layer, group and weight normalization.

#include <bit>

#include "ir/dims.h"
#include "lower/lookup.h"

namespace lazuli::lower {
namespace {

using namespace ir;

/// A mean over `dims`, which are kept. On a GPU it may be an ulp off: only that way does XLA make
/// one kernel of a norm.
Tensor rough_mean(const Tensor& x, const Shape& dims) {
  if (x.builder().platform != Platform::kCuda) return mean(x, dims, true);
  return sum(x, dims, true) * (1 / static_cast<double>(element_count(sizes_at(x.shape(), dims))));
}

/// The mean and the biased variance over some dimensions, which are kept with size one.
struct Moments {
  Tensor mean, centered, variance;
};

/// XLA makes one GPU kernel of a norm of rows. If the statistics are needed too, it repeats that
/// kernel's work for each of their uses, and plain passes between barriers are faster.
Tensor between_passes(const Tensor& x) {
  return x.builder().platform == Platform::kCuda ? barrier(x) : stored(x);
}

/// For that one kernel. It holds a row, so the correction takes no pass.
Moments moments_in_one_kernel(const Tensor& x, const Shape& dims) {
  const Tensor average = rough_mean(x, dims);
  Tensor centered = x - average;
  // A constant row has to come out as zeros.
  const auto count = static_cast<uint64_t>(element_count(sizes_at(x.shape(), dims)));
  if (!std::has_single_bit(count)) centered = centered - rough_mean(centered, dims);
  return {average, centered, rough_mean(centered * centered, dims)};
}

/// Sums round a guess at the mean. For a GPU's batch that is the mean of a part, which saves a
/// pass. It is within sqrt(parts) deviations of the true mean, so the variance loses five bits at
/// worst.
Moments moments_of(const Tensor& x, const Shape& dims) {
  const Builder& builder = x.builder();
  const bool is_of_batch = dims.front() == 0;
  const auto kept = is_of_batch ? stored : between_passes;
  const int64_t parts =
      is_of_batch && builder.platform == Platform::kCuda && !builder.is_partitioned() ? 32 : 1;
  const Tensor guess = rough_mean(narrow(x, 0, 0, (x.size(0) + parts - 1) / parts), dims);
  const Tensor origin = kept(select(abs(guess) < kInfinity, guess, 0));
  const Tensor offsets = x - origin;
  const Tensor shift = rough_mean(offsets, dims);
  const Tensor average = kept(origin + shift);
  return {average, x - average, maximum(rough_mean(offsets * offsets, dims) - shift * shift, 0)};
}

Tensor plus_eps(Op& op, const Tensor& variance) {
  // A GPU would unpack the number in a kernel of its own.
  const std::optional<double> eps =
      op.builder().is_for_accelerator() ? op.known("eps") : std::nullopt;
  return variance + (eps ? Operand(*eps) : op.tensor("eps", variance.dtype()));
}

Tensor inverse_deviation(Op& op, const Tensor& variance) {
  return stored(1 / sqrt(plus_eps(op, variance)));
}

/// An argument in the dtype of `x`, and in a shape that broadcasts with it.
Tensor read_beside(Op& op, Op::Name name, const Tensor& x, const Shape& shape) {
  return reshape(op.tensor(name, x.dtype()), shape);
}

Tensor weighted(Op& op, const Tensor& x, const Shape& shape) {
  return op.has("weight") ? x * read_beside(op, "weight", x, shape) : x;
}

Tensor affine(Op& op, const Tensor& x, const Shape& shape) {
  const Tensor scaled = weighted(op, x, shape);
  return op.has("bias") ? scaled + read_beside(op, "bias", x, shape) : scaled;
}

Tensor read_in_math_type(Op& op, Op::Name name) {
  return op.tensor(name, math_type(op.type(name).dtype));
}

Shape ones_at(Shape shape, const Shape& dims) {
  for (const int64_t dim : dims) shape[dim] = 1;
  return shape;
}

/// Layer and group norm differ only in these.
struct Grouping {
  Shape shape;       ///< that the input is seen in
  Shape normalized;  ///< the dimensions that the statistics are taken over
  Shape shared;      ///< the dimensions that share one weight
};

Results normalize(Op& op, const Grouping& grouping) {
  const Tensor x = reshape(op.operand("input"), grouping.shape);
  if (x.numel() == 0) throw Unsupported("the statistics of no elements");
  const bool is_on_gpu = op.builder().platform == Platform::kCuda;
  const bool is_one_kernel = is_on_gpu && !op.is_needed(1);
  const Moments moments =
      (is_one_kernel ? moments_in_one_kernel : moments_of)(x, grouping.normalized);
  Tensor scale = inverse_deviation(op, moments.variance);
  if (is_on_gpu && !is_one_kernel) scale = barrier(scale);
  return {affine(op, moments.centered * scale, ones_at(x.shape(), grouping.shared)), moments.mean,
          scale};
}

Results normalize_backward(Op& op, const Grouping& grouping) {
  const Tensor x = reshape(read_in_math_type(op, "input"), grouping.shape);
  const Tensor grad = read_beside(op, "grad_out", x, x.shape());
  const Shape statistics = ones_at(x.shape(), grouping.normalized);
  const Tensor scale = read_beside(op, "rstd", x, statistics);
  const Tensor unit = (x - read_beside(op, "mean", x, statistics)) * scale;
  Tensors grads(3);
  if (op.wants(0)) {
    const Tensor pull = weighted(op, grad, ones_at(x.shape(), grouping.shared));
    const auto average = [&](const Tensor& y) {
      return between_passes(rough_mean(y, grouping.normalized));
    };
    grads[0] = (pull - average(pull) - unit * average(pull * unit)) * scale;
  }
  if (op.wants(1)) grads[1] = sum(grad * unit, grouping.shared);
  if (op.wants(2)) grads[2] = sum(grad, grouping.shared);
  return grads;
}

Grouping layer_grouping(const Op& op) {
  const Shape shape = op.type("input").shape;
  const int64_t first = std::ssize(shape) - std::ssize(op.integers("normalized_shape"));
  return {shape, dim_range(first, std::ssize(shape)), dim_range(0, first)};
}

Grouping group_grouping(const Op& op) {
  const int64_t groups = op.integer("group");
  return {{op.integer("N"), groups, op.integer("C") / groups, op.integer("HxW")}, {2, 3}, {0, 3}};
}

LOWER(native_layer_norm, kLibrary | kMiniature) { return normalize(op, layer_grouping(op)); }
LOWER(native_layer_norm_backward, kLibrary | kMiniature) {
  return normalize_backward(op, layer_grouping(op));
}
LOWER(native_group_norm, kLibrary | kChannelsLast, .shrink = shrink_group_norm) {
  return normalize(op, group_grouping(op));
}
LOWER(native_group_norm_backward, kLibrary | kChannelsLast, .shrink = shrink_group_norm) {
  return normalize_backward(op, group_grouping(op));
}

void track(Op& op, Op::Name name, const Tensor& statistic) {
  if (!op.has(name)) return;
  const Tensor momentum = op.tensor("momentum", statistic.dtype());
  const Tensor running = op.tensor(name, statistic.dtype());
  op.update(name, momentum * reshape(statistic, running.shape()) + (1 - momentum) * running);
}

/// The output, the mean and the inverse deviation. Outside training the last two are empty.
Tensors batch_norm(Op& op, bool training) {
  const Tensor x = op.operand("input");
  const Shape dims = other_dims(x.rank(), {1});
  const Shape channels = ones_at(x.shape(), dims);
  if (!training) {
    const Tensor scale = inverse_deviation(op, read_beside(op, "running_var", x, channels));
    const Tensor unit = (x - read_beside(op, "running_mean", x, channels)) * scale;
    return {affine(op, unit, channels), full(op.builder(), op.result_type(1), 0),
            full(op.builder(), op.result_type(2), 0)};
  }
  const Moments moments = moments_of(x, dims);
  const auto count = static_cast<double>(element_count(sizes_at(x.shape(), dims)));
  track(op, "running_mean", moments.mean);
  track(op, "running_var", moments.variance * (count / (count - 1)));
  const Tensor is_constant = eq(plus_eps(op, moments.variance), 0);
  const Tensor scale = select(is_constant, 0, inverse_deviation(op, moments.variance));
  return {affine(op, moments.centered * scale, channels), moments.mean, scale};
}

/// The same, and an empty workspace that only cuDNN uses.
Tensors batch_norm_with_reserve(Op& op, bool training) {
  Tensors results = batch_norm(op, training);
  results.push_back(full(op.builder(), op.result_type(3), 0));
  return results;
}

Results batch_norm_backward(Op& op, bool training, Op::Name saved_scale) {
  const Tensor x = read_in_math_type(op, "input");
  const Tensor grad = op.tensor("grad_out", x.dtype());
  const Shape dims = other_dims(x.rank(), {1});
  const Shape channels = ones_at(x.shape(), dims);
  const Tensor scale = training
                           ? read_beside(op, saved_scale, x, channels)
                           : inverse_deviation(op, read_beside(op, "running_var", x, channels));
  const Tensor unit =
      (x - read_beside(op, training ? "save_mean" : "running_mean", x, channels)) * scale;
  const Tensor grad_weight = stored(sum(grad * unit, dims, true));
  const Tensor grad_bias = stored(sum(grad, dims, true));
  const int64_t count = element_count(sizes_at(x.shape(), dims));
  const Tensor pull = training ? grad - grad_bias / count - unit * (grad_weight / count) : grad;
  return {op.wants(0) ? pull * weighted(op, scale, channels) : Tensor(),
          op.wants(1) ? grad_weight : Tensor(), op.wants(2) ? grad_bias : Tensor()};
}

LOWER(native_batch_norm, kLibrary | kMiniature | kChannelsLastNd | kKeepsStatistics) {
  return batch_norm(op, op.flag("training"));
}
LOWER(_native_batch_norm_legit, kLibrary) { return batch_norm(op, op.flag("training")); }
LOWER(_native_batch_norm_legit_no_training, kLibrary) { return batch_norm(op, false); }
LOWER(_batch_norm_with_update, kLibrary) { return batch_norm_with_reserve(op, true); }
LOWER(_batch_norm_no_update, kLibrary) { return batch_norm_with_reserve(op, false); }

LOWER(native_batch_norm_backward, kLibrary | kMiniature | kChannelsLastNd) {
  return batch_norm_backward(op, op.flag("train"), "save_invstd");
}

LOWER(batch_norm_backward, kLibrary) {
  return batch_norm_backward(op, op.flag("update"), "save_var");
}

LOWER(_weight_norm_interface, kLibrary) {
  const Tensor v = op.operand("v");
  const Tensor norm =
      stored(sqrt(sum(v * v, other_dims(v.rank(), {op.dim("dim", v.rank())}), true)));
  return {v * (read_beside(op, "g", v, norm.shape()) / norm), norm};
}

LOWER(_weight_norm_interface_backward, kLibrary) {
  const Tensor v = op.operand("saved_v");
  const Tensor grad = op.operand("grad_w");
  const Tensor along = sum(grad * v, other_dims(v.rank(), {op.dim("dim", v.rank())}), true);
  const Tensor norm = read_beside(op, "saved_norms", v, along.shape());
  const Tensor grad_g = stored(along / norm);
  return {read_beside(op, "saved_g", v, norm.shape()) / norm * (grad - v * (grad_g / norm)),
          grad_g};
}

DESCRIBE(batch_norm_update_stats, kKeepsStatistics);

}  // namespace
}  // namespace lazuli::lower
