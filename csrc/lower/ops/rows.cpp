#include "ir/sharding.h"
#include "lower/op.h"

namespace lazuli::lower {
namespace {

LOWER(permute_rows) {
  const Tensor x = op.tensor("self");
  const Shape sources = op.integers("sources");
  if (x.builder().is_partitioned() && x.size(0) == x.builder().partitions)
    return ir::permute_shards(x, sources);
  Tensors rows;
  for (const int64_t source : sources) rows.push_back(ir::narrow(x, 0, source, 1));
  return ir::concatenate(rows, 0);
}

}  // namespace
}  // namespace lazuli::lower
