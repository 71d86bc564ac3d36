#include "ir/collective.h"

#include "ir/dims.h"

namespace lazuli::ir {
namespace {

/// With a channel, replicas meet even if each has compiled the program for itself.
Attributes one_group(int64_t count, Attributes attributes = {}) {
  const Record channel{"channel_handle", {{"handle", int64_t{1}}, {"type", int64_t{1}}}};
  attributes.push_back({"replica_groups", Matrix{{consecutive(0, count)}}});
  attributes.push_back({"channel_handle", channel});
  attributes.push_back({"use_global_device_ids"});
  return attributes;
}

Block combiner(const Tensor& x, const Combine& combine) {
  const Type element{x.dtype(), {}};
  return x.builder().region(
      {element, element}, [&](const Tensors& pair) { return Tensors{combine(pair[0], pair[1])}; });
}

}  // namespace

Tensor replica_id(Builder& builder) {
  return builder.emit("stablehlo.replica_id", {}, {{DType::kU32, {}}})[0];
}

Tensor all_reduce(const Tensor& x, int64_t count, const Combine& combine) {
  return x.builder().emit("stablehlo.all_reduce", {x}, {x.type()}, one_group(count),
                          {combiner(x, combine)})[0];
}

Tensor sum_scatter(const Tensor& x, int64_t count) {
  Type share = x.type();
  share.shape.at(0) /= count;
  return x.builder().emit("stablehlo.reduce_scatter", {x}, {share},
                          one_group(count, {{"scatter_dimension", int64_t{0}}}),
                          {combiner(x, std::plus())})[0];
}

Tensor all_gather(const Tensor& x, int64_t count) {
  Type all = x.type();
  all.shape.at(0) *= count;
  return x.builder().emit("stablehlo.all_gather", {x}, {all},
                          one_group(count, {{"all_gather_dim", int64_t{0}}}))[0];
}

}  // namespace lazuli::ir
