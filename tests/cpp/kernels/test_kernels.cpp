#include "kernels/kernels.h"

#include <doctest/doctest.h>

#include <cmath>

#include "../graphs.h"

namespace lazuli::kernels {
namespace {

/// One for each instruction set that this CPU has.
std::vector<Machine> machines() {
  std::vector<Machine> all;
  for (int set = 0; set <= static_cast<int>(Machine::current().instruction_set); ++set) {
    all.push_back({.instruction_set = static_cast<InstructionSet>(set)});
  }
  return all;
}

/// Small integers, whose products and sums are exact.
std::vector<float> sample(int64_t count, int64_t period) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(i * i % period - 3);
  return values;
}

}  // namespace

TEST_CASE("a product is the plain sum, at sizes around those of its tiles") {
  for (const auto& [rows, depth, columns] :
       {std::array<int64_t, 3>{1, 33, 17}, {7, 1, 65}, {50, 300, 47}}) {
    Recording ops;
    const ValueId left = ops.input(dense({rows, depth})),
                  right = ops.input(dense({depth, columns}));
    const auto graph =
        ops.returning({ops.call("mm", {{"self", left}, {"mat2", right}}, dense({rows, columns}))});
    std::vector<float> a = sample(rows * depth, 7), b = sample(depth * columns, 11),
                       want(rows * columns);
    for (int64_t i = 0; i < rows * columns; ++i) {
      for (int64_t k = 0; k < depth; ++k)
        want[i] += a[i / columns * depth + k] * b[k * columns + i % columns];
    }
    for (const Machine& machine : machines()) {
      std::vector<float> got(want.size(), NAN);
      const std::array<void*, 3> tensors{a.data(), b.data(), got.data()};
      const Kernel kernel = prepare(*graph->nodes[0].call, machine);
      REQUIRE(kernel);
      kernel({tensors.data(), nullptr});
      CHECK(got == want);
    }
  }
}

TEST_CASE("a loop reads by strides, and stops at the end of its last vector") {
  constexpr int64_t kSize = 1003;
  const Loop loop{.sizes = {kSize},
                  .loads = {{.value = 0, .strides = {2}}},
                  .terms = {{.primitive = Primitive::kLoad},
                            {Primitive::kMultiply, DType::kF32, {0, 0, kNone}}},
                  .stores = {{.to = {.value = 1, .strides = {1}}, .term = 1}}};
  std::vector<float> x = sample(2 * kSize - 1, 13), want(kSize + 1, -1);
  for (int64_t i = 0; i < kSize; ++i) want[i] = x[2 * i] * x[2 * i];
  for (const Machine& machine : machines()) {
    std::vector<float> got(kSize + 1, -1);
    const std::array<void*, 2> tensors{x.data(), got.data()};
    prepare(loop, machine)({tensors.data(), nullptr});
    CHECK(got == want);
  }
}

}  // namespace lazuli::kernels
