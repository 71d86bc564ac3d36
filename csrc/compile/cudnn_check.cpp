#include "compile/cudnn_check.h"

#include "compile/compiler.h"
#include "ir/movement.h"
#include "ir/printer.h"
#include "ir/reduction.h"
#include "lower/attention.h"
#include "pjrt/error.h"
#include "support/metrics.h"

namespace lazuli::compile {
namespace {

using namespace ir;

/// Irregular numbers between -1 and 1.
Tensor sample(Builder& builder, const Shape& shape, double seed) {
  const Tensor index = iota(builder, {DType::kF32, {element_count(shape)}}, 0);
  return reshape(convert(sin(index * seed + sin(index) * 9), DType::kBF16), shape);
}

/// Whether the two ways agree, for grouped heads with a mask or else causally.
Tensor agreement(Builder& builder, bool has_mask) {
  const lower::Attention call{.query = sample(builder, {2, 4, 32, 16}, 0.3),
                              .key = sample(builder, {2, 2, 32, 16}, 0.7),
                              .value = sample(builder, {2, 2, 32, 16}, 1.1),
                              .mask = has_mask ? sample(builder, {2, 1, 32, 32}, 1.3) : Tensor(),
                              .scale = scalar(builder, DType::kF32, 0.5),
                              .constant_scale = 0.5,
                              .is_causal = !has_mask};
  const auto results = [&](bool by_cudnn) {
    Tensors all = call.forward(by_cudnn);
    const Tensor grad = sample(builder, call.query.shape(), 1.7);
    for (const Tensor& x : call.backward(by_cudnn, grad, all[0], all[1])) all.push_back(x);
    for (Tensor& x : all) x = reshape(convert(x, DType::kF32), {x.numel()});
    return concatenate(all, 0);
  };
  const Tensor want = results(false);
  return min(abs(results(true) - want) <= 0.03 * (1 + abs(want)), {0});
}

}  // namespace

bool check_cudnn_attention() {
  if (client()->is_deviceless()) return true;
  Builder builder;
  const Tensor causal = agreement(builder, false);
  const std::string program = ir::to_stablehlo(builder.finish({causal & agreement(builder, true)}));
  bool agrees = false;
  try {
    const std::array devices{&client()->device(0)};
    const auto executable = client()->compile(program, {.devices = {client()->device_id(0)}});
    pjrt::Completion done;
    const auto results = executable->launch(devices, {}, {}, done);
    done.wait();
    results[0][0].download(&agrees);
  } catch (const pjrt::Error&) {  // NOLINT(bugprone-empty-catch): this plugin or GPU lacks it.
  }
  if (!agrees) ++metrics::counter("CudnnAttentionRefused");
  return agrees;
}

}  // namespace lazuli::compile
