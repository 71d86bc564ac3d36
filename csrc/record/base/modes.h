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

/// Where ops are recorded.
enum class Destination : uint8_t {
  kSession,  ///< to run on the device
  kBody,     ///< of a loop or a branch
  kExport,   ///< or a body in one
};

/// That of this thread's ops.
inline thread_local Destination destination = Destination::kSession;

/// Whether they go to a trace apart from the session's, whose tensors have no data.
inline bool is_apart() { return destination != Destination::kSession; }

/// Raises then, for something that a pure function cannot do.
inline void forbid_apart(const char* reason) { TORCH_CHECK_NOT_IMPLEMENTED(!is_apart(), reason); }

/// The random keys that this thread has drawn in the bodies that it is in.
inline thread_local std::vector<int64_t> drawn_keys;

}  // namespace lazuli::record::modes
