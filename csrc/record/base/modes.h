#pragma once

#include <c10/util/Exception.h>

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

/// How the user has asked for steps to be cut and compiled.
namespace lazuli::record::modes {

/// A region of `torch_xla.compile`: it is compiled at first sight, and not cut by a guess.
struct MarkedStep {
  bool full_graph;
  std::string name;
};

/// The regions that this thread is in, outermost first.
inline thread_local std::vector<MarkedStep> marked_steps;

/// Whether each op outside those regions is launched as soon as it is recorded.
inline std::atomic<bool> eager = false;

/// Whether this thread's steps compute even the results that nothing reads or holds, as a benchmark
/// needs.
inline thread_local bool keeps_unused_results = false;

/// How often this thread has read or written a storage from the host, which no graph shows.
inline thread_local uint64_t host_transfers = 0;

/// Whether this thread's ops go to an export or the body of a loop, and not to the device.
inline thread_local bool is_exporting = false;

/// In such a body, unless that is in an export: the random keys that it has drawn.
inline thread_local std::vector<int64_t>* drawn_keys = nullptr;

/// Raises during an export, for something that a pure function cannot do.
inline void forbid_in_export(const char* reason) {
  TORCH_CHECK_NOT_IMPLEMENTED(!is_exporting, reason);
}

}  // namespace lazuli::record::modes
