#include "record/base/precision.h"

#include <ATen/Context.h>

#include <atomic>

namespace lazuli::record {
namespace {

std::atomic<std::optional<Precision>> chosen = std::optional<Precision>();

}  // namespace

Precision product_precision() {
  if (const std::optional<Precision> precision = chosen.load()) return *precision;
  // Unlike the older getters, this one takes any mixture of torch's switches.
  const auto of = [](at::Float32Backend backend) {
    return at::globalContext().float32Precision(backend, at::Float32Op::MATMUL);
  };
  if (of(at::Float32Backend::CUDA) != at::Float32Precision::TF32) return Precision::kHighest;
  return of(at::Float32Backend::MKLDNN) == at::Float32Precision::BF16 ? Precision::kDefault
                                                                      : Precision::kHigh;
}

void choose_product_precision(std::optional<Precision> precision) { chosen = precision; }

}  // namespace lazuli::record
