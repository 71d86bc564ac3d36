#include "record/base/precision.h"

#include <ATen/Context.h>

#include <atomic>

namespace lazuli::record {
namespace {

std::atomic<std::optional<Precision>> chosen = std::optional<Precision>();

}  // namespace

Precision product_precision() {
  if (const std::optional<Precision> precision = chosen.load()) return *precision;
  try {
    using enum at::Float32MatmulPrecision;
    const auto precision = at::globalContext().float32MatmulPrecision();
    if (precision != HIGHEST) return precision == HIGH ? Precision::kHigh : Precision::kDefault;
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): it was set per backend.
  }
  return Precision::kHighest;
}

void choose_product_precision(std::optional<Precision> precision) { chosen = precision; }

}  // namespace lazuli::record
