#pragma once

/// XLA's CPU backend maps a few regions of memory per kernel, and Linux allows a process only so
/// many (`vm.max_map_count`). LLVM crashes when they run out, so the caches make room before that.
namespace lazuli::compile {

/// Counts the process's mappings, and says whether they are running out.
bool check_mappings();

/// Whether a check has found them running out since the last call. It costs nothing.
bool take_mapping_shortage();

}  // namespace lazuli::compile
