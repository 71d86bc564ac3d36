#pragma once

#include "graph/form.h"
#include "ir/builder.h"

/// What XLA's partitioner reads.
namespace lazuli::ir {

/// `{devices=[2,1,2]0,1,2,3 last_tile_dim_replicate}`
std::string sharding_text(const Sharding& sharding);
/// `x`, which the partitioner must spread in this way. It gets ops wrong if a cut leaves some
/// device with nothing but padding, so such a dimension stays whole.
Tensor constrain(const Tensor& x, const Sharding& sharding);
/// `x`, which enters or leaves the program spread as `outside`. The ops next to it see only what
/// `constrain` makes of `inside`.
Tensor insulate(const Tensor& x, const Sharding& outside, const Sharding& inside);
/// `x`, which it must not cut along `dims`. In a module that is not partitioned it emits nothing.
Tensor keep_whole(const Tensor& x, const Shape& dims);
/// `x[sources]`, a permutation of as many rows as there are partitions, by a collective permute.
Tensor permute_shards(const Tensor& x, const Shape& sources);

}  // namespace lazuli::ir
