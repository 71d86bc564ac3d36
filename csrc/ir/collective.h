#pragma once

#include "ir/movement.h"

/// Ops among all the replicas of a program, of which there are `count`.
namespace lazuli::ir {

/// This replica's index, as a 0-dim uint32.
Tensor replica_id(Builder& builder);
Tensor all_reduce(const Tensor& x, int64_t count, const Combine& combine);
/// This replica's share of the sum, along the first dimension.
Tensor sum_scatter(const Tensor& x, int64_t count);
/// The replicas' tensors, joined along their first dimension.
Tensor all_gather(const Tensor& x, int64_t count);

}  // namespace lazuli::ir
