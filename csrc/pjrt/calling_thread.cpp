#include "pjrt/calling_thread.h"

namespace lazuli::pjrt {
namespace {

/// The plugin hands a program to another thread unless it estimates it at under 1000 flops. That
/// costs 30 to 90 us, and the C API has no switch for it. So this loop, which is never entered,
/// makes the estimate negative: 12 windows of 2^60 elements wrap around an int64. The outfeed and
/// the barriers keep the optimizer from removing it.
constexpr std::string_view kNegativeCost = R"(
  %idle.false = stablehlo.constant dense<false> : tensor<i1>
  %idle.enter = stablehlo.optimization_barrier %idle.false : tensor<i1>
  %idle.loop = stablehlo.while(%idle.again = %idle.enter) : tensor<i1> cond {
    stablehlo.return %idle.again : tensor<i1>
  } do {
    %idle.zero = stablehlo.constant dense<false> : tensor<i1>
    %idle.ones = stablehlo.constant dense<true> : tensor<3x4xi1>
    %idle.input = stablehlo.optimization_barrier %idle.ones : tensor<3x4xi1>
    %idle.windows = "stablehlo.reduce_window"(%idle.input, %idle.zero) <{
      window_dimensions = array<i64: 1073741824, 1073741824>,
      padding = dense<[[0, 1073741823], [0, 1073741823]]> : tensor<2x2xi64>
    }> ({
    ^bb0(%idle.a: tensor<i1>, %idle.b: tensor<i1>):
      %idle.either = stablehlo.or %idle.a, %idle.b : tensor<i1>
      stablehlo.return %idle.either : tensor<i1>
    }) : (tensor<3x4xi1>, tensor<i1>) -> tensor<3x4xi1>
    %idle.token = stablehlo.after_all : !stablehlo.token
    %idle.sent = "stablehlo.outfeed"(%idle.windows, %idle.token)
      : (tensor<3x4xi1>, !stablehlo.token) -> !stablehlo.token
    stablehlo.return %idle.again : tensor<i1>
  })";

}  // namespace

std::string keep_on_calling_thread(std::string_view stablehlo) {
  std::string text(stablehlo);
  const size_t last_return = text.rfind("func.return");
  if (last_return == std::string::npos) return text;
  return text.insert(text.rfind('\n', last_return), kNegativeCost);
}

}  // namespace lazuli::pjrt
