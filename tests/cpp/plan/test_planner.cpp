#include <doctest/doctest.h>

#include <algorithm>

#include "../graphs.h"
#include "plan/base/program.h"
#include "plan/planner.h"
#include "support/metrics.h"

namespace lazuli::plan {
namespace {

Program planned(const std::shared_ptr<const Graph>& graph, const Machine& machine,
                Strategy strategy = Strategy::kTuned) {
  return make_program(graph, strategy, {false}, machine);
}

/// A letter for each instruction: a loop, a region, a kernel, or an ATen call.
std::string outline(const Program& program) {
  std::string letters;
  for (const Instruction& each : pointees(program.instructions)) {
    letters += each.loop ? 'L' : each.region != kNone ? 'R' : each.kernel ? 'K' : 'A';
  }
  return letters;
}

/// `tanh(relu(x @ w)) * exp(relu(x @ w))`, with the ReLU computed once.
std::shared_ptr<const Graph> gated_layer() {
  Recording ops;
  const ValueId x = ops.input(dense({64, 128})), w = ops.input(dense({128, 256}));
  const Layout result = dense({64, 256});
  const ValueId y = ops.unary("relu", ops.call("mm", {{"self", x}, {"mat2", w}}, result));
  return ops.returning(
      {ops.call("mul", {{"self", ops.unary("tanh", y)}, {"other", ops.unary("exp", y)}}, result)});
}

}  // namespace

TEST_CASE("on a CPU a layer is a kernel and a loop, and each part can be disabled") {
  const int64_t before = metrics::counter("rule::fold_clamp");
  CHECK(outline(planned(gated_layer(), {})) == "KL");
  CHECK(metrics::counter("rule::fold_clamp") == before + 1);
  CHECK(outline(planned(gated_layer(), {.disabled = {"loops"}})) == "KAAA");
  CHECK(outline(planned(gated_layer(), {.disabled = {"loops", "fold_clamp"}})) == "KAAAA");
  CHECK(outline(planned(gated_layer(), {.disabled = {"kernels"}})) == "AL");
  CHECK_THROWS(check_disabled({.disabled = {"loop"}}));
}

TEST_CASE("a GPU gets one region, without the barriers that steer the CPU's compiler") {
  const auto has_barrier = [](Platform platform) {
    const Machine machine{.platform = platform, .has_device_memory = true};
    const Program program = planned(gated_layer(), machine, Strategy::kEverything);
    REQUIRE(outline(program) == "R");
    return std::ranges::any_of(program.values, &lower::ValuePlan::materialized);
  };
  CHECK(has_barrier(Platform::kCpu));
  CHECK_FALSE(has_barrier(Platform::kCuda));
}

TEST_CASE("a short region, which has one thread, loses to a loop and to calls that have 64") {
  Recording ops;
  ValueId x = ops.input(dense({100'000}, DType::kI64));
  for (const char* family : {"neg", "abs", "neg", "abs"}) x = ops.unary(family, x);
  const auto graph = ops.returning({x});
  CHECK(outline(planned(graph, {.threads = 2})) == "L");
  CHECK(outline(planned(graph, {.threads = 2, .disabled = {"loops"}})) == "R");
  CHECK(outline(planned(graph, {.threads = 64, .disabled = {"loops"}})) == "AAAA");
}

TEST_CASE("repeated work is done once") {
  Recording ops;
  const Layout row = dense({16});
  const ValueId x = ops.input(row);
  const auto graph = ops.returning(
      {ops.call("mul", {{"self", ops.unary("sin", x)}, {"other", ops.unary("sin", x)}}, row)});
  CHECK(planned(graph, {}).graph->nodes.size() == 2);
  CHECK(planned(graph, {.disabled = {"repeated_work"}}).graph->nodes.size() == 3);
}

}  // namespace lazuli::plan
