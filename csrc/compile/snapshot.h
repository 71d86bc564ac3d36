#pragma once

#include <functional>
#include <string>

namespace lazuli::compile {

/// If `LAZULI_TEST_SNAPSHOT` names a folder, saves a text there, in a file that is named after its
/// hash. `tools/snapshot.sh` thus shows whether a change has altered any plan or StableHLO.
void add_to_snapshot(const char* extension, const std::function<std::string()>& text);

}  // namespace lazuli::compile
