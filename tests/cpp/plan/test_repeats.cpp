#include <doctest/doctest.h>

#include <set>

#include "../graphs.h"
#include "plan/base/program.h"
#include "plan/planner.h"

namespace lazuli::plan {
namespace {

const Layout kSquare = dense({2048, 2048});

Program for_gpu(const std::shared_ptr<const Graph>& graph, bool cuts = true) {
  const Machine gpu{.platform = Platform::kCuda, .has_device_memory = true, .cuts_repeats = cuts};
  return make_program(graph, Strategy::kEverything, {false}, gpu);
}

/// Each layer has an output too, the `sin` of a cache.
std::shared_ptr<const Graph> stack_of(int layers) {
  Recording ops;
  std::vector<ValueId> outputs;
  ValueId x = ops.input(kSquare);
  for (int i = 0; i < layers; ++i) {
    x = ops.call("mm", {{"self", x}, {"mat2", ops.input(kSquare)}}, kSquare);
    for (const char* family : {"neg", "exp", "neg", "exp", "abs", "tanh"}) x = ops.unary(family, x);
    outputs.push_back(ops.unary("sin", ops.input(kSquare)));
  }
  outputs.push_back(x);
  return ops.returning(outputs);
}

size_t distinct_regions(const Program& program) {
  std::set<std::string_view> texts;
  for (const lower::Region& region : program.regions) texts.insert(region.stablehlo);
  return texts.size();
}

}  // namespace

TEST_CASE("a deep stack is cut into pieces that are compiled once, and a short one is not") {
  for (const int layers : {200, 800}) {
    const Program program = for_gpu(stack_of(layers));
    CHECK(std::ssize(program.regions) >= layers / 4);
    CHECK(distinct_regions(program) <= 4);
  }
  CHECK(for_gpu(stack_of(50)).regions.size() == 1);
  CHECK(for_gpu(stack_of(200), /*cuts=*/false).regions.size() == 1);
}

TEST_CASE("no cut undoes the fusion of a long chain of elementwise ops") {
  Recording ops;
  ValueId x = ops.input(dense({4096, 4096}));
  for (int i = 0; i < 800; ++i) x = ops.unary("tanh", ops.unary("neg", x));
  CHECK(for_gpu(ops.returning({x})).regions.size() == 1);
}

TEST_CASE("no cut keeps a cache from being written in place, ahead of a later check") {
  const auto regions = [](bool has_checks) {
    Graph graph = *stack_of(200);
    for (Node& node : graph.nodes) {
      if (node.call->op->family != "sin") continue;
      Call in_place = *node.call;
      in_place.outputs[0].operand = 0;
      node.call = std::make_shared<const Call>(in_place);
      node.may_fail = has_checks;
    }
    return for_gpu(std::make_shared<const Graph>(graph)).regions.size();
  };
  CHECK(regions(/*has_checks=*/false) > 1);
  CHECK(regions(/*has_checks=*/true) == 1);
}

}  // namespace lazuli::plan
