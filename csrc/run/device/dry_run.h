#pragma once

#include <span>
#include <string>
#include <vector>

#include "compile/binding.h"

/// What a dry run keeps in place of running programs.
namespace lazuli::run::dry_run {

struct Launch {
  std::shared_ptr<pjrt::Executable> executable;
  /// On the first device, in bytes: all tensors as it starts, and its results that take no buffer.
  int64_t resident = 0, allocated = 0;
};

struct Log {
  std::vector<Launch> launches;
  std::vector<std::string> host_ops;  ///< the names of those that would have run on the host
};

/// `donors` are the parameters whose buffers the region takes.
void note_launch(const compile::Binding& binding, int32_t region, std::span<const size_t> donors);
void note_host_op(const Operator& op);
/// All that was noted since the last call.
Log take_log();

/// Only small tensors of integers or bools are computed, such as the masks and positions on which
/// libraries branch.
bool computes(DType dtype, int64_t bytes);

}  // namespace lazuli::run::dry_run
