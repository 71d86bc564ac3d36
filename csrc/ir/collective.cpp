#include "ir/collective.h"

#include "ir/dims.h"

namespace lazuli::ir {
namespace {

/// With a channel, replicas meet even if each has compiled the program for itself.
std::string one_group(int64_t count) {
  return "replica_groups = dense<[" + list_text(other_dims(count, {})) +
         "]> : " + type_text({DType::kI64, {1, count}}) +
         ", channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, "
         "use_global_device_ids";
}

}  // namespace

Tensor replica_id(Builder& builder) {
  return builder.emit("stablehlo.replica_id", {}, {{DType::kU32, {}}})[0];
}

Tensor all_reduce(const Tensor& x, int64_t count, const Combine& combine) {
  const Type element{x.dtype(), {}};
  const std::string body = x.builder().region(
      {element, element}, [&](const Tensors& pair) { return Tensors{combine(pair[0], pair[1])}; });
  return x.builder().emit("stablehlo.all_reduce", {x}, {x.type()}, one_group(count), {body})[0];
}

Tensor all_gather(const Tensor& x, int64_t count) {
  Type all = x.type();
  all.shape.at(0) *= count;
  return x.builder().emit("stablehlo.all_gather", {x}, {all},
                          "all_gather_dim = 0 : i64, " + one_group(count))[0];
}

}  // namespace lazuli::ir
