// A sparse matrix, given by its entries, times a dense one.

#include "lower/lookup.h"

namespace lazuli::lower {
namespace {

using namespace ir;

double multiply_adds_of_entries(const Call& call) {
  return static_cast<double>(call.operand("values").numel() * call.operand("dense").size(1));
}

std::vector<IndexBound> rows_and_columns(const Call& call) {
  return {{call.find("rows")->value, 0, call.outputs[0].layout.size(0)},
          {call.find("columns")->value, 0, call.operand("dense").size(0)}};
}

LOWER(sparse_product, kLibrary | kMayFail | kMiniature, .multiply_adds = multiply_adds_of_entries,
      .index_bounds = rows_and_columns) {
  const Tensor dense = op.operand("dense");
  const int64_t height = op.result_type().shape[0];
  const Tensor picked =
      take_along(dense, 0, checked_index(op, op.tensor("columns"), dense.size(0)));
  return sum_along(picked * unsqueeze(op.operand("values"), 1), 0,
                   checked_index(op, op.tensor("rows"), height), height);
}

}  // namespace
}  // namespace lazuli::lower
