#include "ir/contraction.h"

#include <array>

#include "ir/dims.h"
#include "ir/sharding.h"

namespace lazuli::ir {
namespace {

Attribute precision_of(Builder& builder) {
  constexpr std::array kNames{"DEFAULT", "HIGH", "HIGHEST"};
  const Enum each{"precision", kNames.at(static_cast<size_t>(builder.products().precision))};
  return {"precision_config", Attributes(2, {.value = each})};
}

void append_free_sizes(Shape& shape, const Tensor& x, Shape paired, const Shape& batch) {
  paired.insert(paired.end(), batch.begin(), batch.end());
  for (const int64_t dim : other_dims(x.rank(), paired)) shape.push_back(x.size(dim));
}

}  // namespace

Tensor as_factor(const Tensor& x) {
  return x.dtype() == DType::kF32 ? convert(x, x.builder().products().factors) : x;
}

Tensor dot_general(const Tensor& a, const Tensor& b, const Pairing& contracted,
                   const Pairing& batch, Sums sums) {
  Shape shape = sizes_at(a.shape(), batch.left);
  expect(a.dtype() == b.dtype() && shape == sizes_at(b.shape(), batch.right) &&
             sizes_at(a.shape(), contracted.left) == sizes_at(b.shape(), contracted.right),
         "the operands of a product do not match");
  append_free_sizes(shape, a, contracted.left, batch.left);
  append_free_sizes(shape, b, contracted.right, batch.right);
  if (a.numel() == 0 || b.numel() == 0) return full(a.builder(), {a.dtype(), shape}, 0);
  // If it sums over devices, the partitioner is wrong where it cuts the result's batch more finely
  // than the factors'.
  const bool is_batched = element_count(sizes_at(a.shape(), batch.left)) > 1;
  const Tensors factors{keep_whole(as_factor(a), is_batched ? contracted.left : Shape()),
                        keep_whole(as_factor(b), is_batched ? contracted.right : Shape())};
  const Record dims{"dot",
                    {{"lhs_batching_dimensions", batch.left},
                     {"rhs_batching_dimensions", batch.right},
                     {"lhs_contracting_dimensions", contracted.left},
                     {"rhs_contracting_dimensions", contracted.right}}};
  Builder& builder = a.builder();
  const bool rounds =
      sums == Sums::kRounded && builder.platform == Platform::kCuda && !builder.is_partitioned();
  return builder.emit("stablehlo.dot_general", factors,
                      {{(rounds ? factors[0] : a).dtype(), shape}},
                      {{"dot_dimension_numbers", dims}, precision_of(builder)})[0];
}

Tensor matmul(const Tensor& a, const Tensor& b, Sums sums) {
  const Shape batch = other_dims(a.rank() - 2, {});
  return dot_general(a, b, {{a.rank() - 1}, {b.rank() - 2}}, {batch, batch}, sums);
}

Tensor convolution(const Tensor& x, const Tensor& kernel, const Window& window, int64_t groups,
                   int64_t batch_groups) {
  expect(x.dtype() == kernel.dtype() && x.rank() == kernel.rank() && x.rank() > 2 &&
             x.size(1) == kernel.size(1) * groups,
         "the operands of a convolution do not match");
  const int64_t count = x.rank() - 2;
  const Shape strides = or_default(window.strides, count, 1);
  const Shape low = or_default(window.low, count, 0);
  const Shape high = or_default(window.high, count, 0);
  const Shape dilations = or_default(window.dilations, count, 1);
  const Shape input_dilations = or_default(window.input_dilations, count, 1);
  // cuDNN sums in float32 anyway, and XLA would widen the factors to match a wider result.
  const DType sums = math_type(x.dtype());
  Type type{x.builder().is_for_accelerator() ? x.dtype() : sums,
            {x.size(0) / batch_groups, kernel.size(0)}};
  for (int64_t i = 0; i < count; ++i) {
    const int64_t padded = low[i] + dilated(x.size(i + 2), input_dilations[i]) + high[i];
    type.shape.push_back(window_count(padded, kernel.size(i + 2), strides[i], dilations[i]));
  }
  if (x.numel() == 0 || kernel.numel() == 0) return full(x.builder(), {sums, type.shape}, 0);
  // The partitioner gets some exchanges of halos wrong, aborts on others, and splits groups.
  const Shape uncut = other_dims(x.rank(), groups > 1 ? Shape{0} : Shape{0, 1});
  const Tensors factors{keep_whole(x, uncut),
                        keep_whole(kernel, groups > 1 ? other_dims(x.rank(), {}) : uncut)};
  const Tensor result = x.builder().emit("stablehlo.convolution", factors, {type},
                                         {{"dimension_numbers", ChannelsFirst{count}},
                                          {"window_strides", strides},
                                          {"padding", paddings(low, high)},
                                          {"lhs_dilation", input_dilations},
                                          {"rhs_dilation", dilations},
                                          {"feature_group_count", groups},
                                          {"batch_group_count", batch_groups},
                                          precision_of(x.builder())})[0];
  return convert(keep_whole(result, uncut), sums);
}

}  // namespace lazuli::ir
