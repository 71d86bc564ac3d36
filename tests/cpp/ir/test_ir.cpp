#include <doctest/doctest.h>

#include <bit>
#include <stdexcept>

#include "ir/checker.h"
#include "ir/cleanup.h"
#include "ir/printer.h"
#include "ir/reduction.h"

namespace lazuli::ir {

TEST_CASE("a function is printed in MLIR's generic syntax") {
  Builder builder;
  const Tensor x = builder.argument({DType::kF32, {2, 3}});
  builder.location = "sum at \"a.py\"";
  const Tensor total = sum(x, {1});
  CHECK(to_stablehlo(builder.finish({total})) == R"(module {
func.func @main(%arg0: tensor<2x3xf32>) -> (tensor<2xf32>) {
  %0 = "stablehlo.constant"() {value = dense<0x0> : tensor<f32>} : () -> (tensor<f32>) loc("sum at \22a.py\22")
  %4 = "stablehlo.reduce"(%arg0, %0) ({
  ^bb0(%1: tensor<f32>, %2: tensor<f32>):
  %3 = "stablehlo.add"(%1, %2) : (tensor<f32>, tensor<f32>) -> (tensor<f32>) loc("sum at \22a.py\22")
  "stablehlo.return"(%3) : (tensor<f32>) -> ()
  }) {dimensions = array<i64: 1>} : (tensor<2x3xf32>, tensor<f32>) -> (tensor<2xf32>) loc("sum at \22a.py\22")
  "func.return"(%4) : (tensor<2xf32>) -> ()
}
}
)");
}

TEST_CASE("the checker refuses wrong types") {
  Builder builder;
  const Tensor x = builder.argument({DType::kF32, {4}});
  const Tensor n = builder.argument({DType::kI64, {4}});
  CHECK_THROWS_WITH(builder.emit("stablehlo.add", {x, n}, {x.type()}),
                    "StableHLO writer: stablehlo.add does not take these types");
  CHECK_THROWS_AS(builder.emit("stablehlo.compare", {x, x}, {x.type()}), std::logic_error);
  CHECK_THROWS_AS(builder.emit("stablehlo.select", {x, x, x}, {x.type()}), std::logic_error);
  CHECK_THROWS_AS(builder.emit("stablehlo.slice", {x}, {{DType::kF32, {-1}}}), std::logic_error);
}

TEST_CASE("the checker refuses a value outside its region, or before its definition") {
  Builder builder;
  const Tensor x = builder.argument({DType::kF32, {4}});
  Tensor inner;
  const Tensors total =
      reduce({x}, {scalar(builder, x.dtype(), 0)}, {0},
             [&](const Tensors& a, const Tensors& b) { return Tensors{inner = a[0] + b[0]}; });
  Function function = builder.finish(total);
  CHECK_NOTHROW(check(function));
  SUBCASE("outside") { function.body.results = {inner}; }
  SUBCASE("before") { std::swap(function.body.operations[0], function.body.operations[1]); }
  CHECK_THROWS_AS(check(function), std::logic_error);
}

TEST_CASE("cleaning up folds numbers, joins reshapes and drops dead operations") {
  Builder builder;
  const Tensor x = builder.argument({DType::kF32, {}});
  exp(x);
  const Tensor bits = scalar(builder, DType::kI64, std::bit_cast<int64_t>(0.1));
  const Tensor tenth = convert(bitcast(bits, DType::kF64), DType::kF32);
  Function function = builder.finish({reshape(reshape(x, {1}), {}) * tenth});
  clean_up(function);
  REQUIRE(function.body.operations.size() == 2);
  CHECK(function.body.operations[1].operands[0].id() == x.id());
  CHECK(to_stablehlo(function, Reader::kPerson).find("dense<1.000000e-01> : tensor<f32>") !=
        std::string::npos);
}

TEST_CASE("cleaning up drops the dead operations of a region, and what only they read") {
  Builder builder;
  const Tensor x = builder.argument({DType::kF32, {4}});
  const Tensor outer = scalar(builder, x.dtype(), 7);
  Function function = builder.finish(
      reduce({x}, {scalar(builder, x.dtype(), 0)}, {0}, [&](const Tensors& a, const Tensors& b) {
        exp(a[0] * outer);
        return Tensors{a[0] + b[0]};
      }));
  clean_up(function);
  REQUIRE(function.body.operations.size() == 2);
  CHECK(function.body.operations[1].regions[0].operations.size() == 1);
}

}  // namespace lazuli::ir
