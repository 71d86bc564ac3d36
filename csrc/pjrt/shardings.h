#pragma once

#include <string_view>
#include <vector>

#include "graph/form.h"

namespace lazuli::pjrt {

/// What the partitioner chose for the `count` results of an `HloModuleProto`.
std::vector<Sharding> read_result_shardings(std::string_view program, size_t count);

}  // namespace lazuli::pjrt
