#pragma once

#include <ATen/core/Tensor.h>

#include <utility>
#include <vector>

#include "graph/form.h"

/// Marks, which say how a storage is spread over the devices under SPMD.
namespace lazuli::record {

/// `tensor` must be contiguous, and cover its storage.
void mark_sharding(const at::Tensor& tensor, Sharding sharding);
/// Removes the mark, and has every device hold the whole storage.
void clear_sharding(const at::Tensor& tensor);
/// Gives a new tensor the mark of one whose elements lie in the same order. So an optimizer's state
/// is sharded as its parameter is.
void pass_on_mark(const at::Tensor& from, const at::Tensor& to);

struct Placement {
  FormPtr form;
  bool is_marked = false;
};

/// The mark, or else the form of a value that has been launched and is on the devices.
std::optional<Placement> placement_of(const at::Tensor& tensor);
/// Computes the storage, and copies to the CPU what each device holds.
std::pair<Placement, std::vector<at::Tensor>> shards_of(const at::Tensor& tensor);

}  // namespace lazuli::record
