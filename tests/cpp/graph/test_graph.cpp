#include <doctest/doctest.h>

#include <cmath>

#include "../graphs.h"

namespace lazuli {

TEST_CASE("a layout tells gaps from a mere change of order") {
  const Layout image = dense({2, 3, 4, 5});
  CHECK(image.channels_last().strides == Shape{60, 1, 15, 3});
  CHECK(image.channels_last().covers(image.bytes()));
  CHECK_FALSE(image.channels_last().is_contiguous());
  const Layout every_other{.sizes = {4}, .strides = {2}};
  CHECK(every_other.span() == 7);
  CHECK_FALSE(every_other.is_dense());
}

TEST_CASE("a graph knows what its results need") {
  Recording ops;
  const ValueId x = ops.input(dense({4}));
  ops.unary("exp", x);
  Graph graph = *ops.returning({ops.unary("neg", ops.unary("abs", x))});
  CHECK(graph.needed_for(graph.outputs, true) == std::vector<NodeId>{1, 2});
  graph.nodes[0].may_fail = true;
  CHECK(graph.needed_for(graph.outputs, true) == std::vector<NodeId>{0, 1, 2});
  CHECK(graph.needed_for(graph.outputs, false) == std::vector<NodeId>{1, 2});
}

TEST_CASE("numbers round and wrap as their types do") {
  CHECK(rounded(257, DType::kBF16) == 256);
  CHECK(rounded(259, DType::kBF16) == 260);
  CHECK(rounded(65519, DType::kF16) == 65504);
  CHECK(rounded(-65520, DType::kF16) == -INFINITY);
  CHECK(rounded(4e-8, DType::kF16) == 0x1p-24);
  CHECK(wrapped(200, DType::kI8) == -56);
  CHECK(wrapped(-1, DType::kU16) == 65535);
}

}  // namespace lazuli
