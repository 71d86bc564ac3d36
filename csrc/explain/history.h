#pragma once

#include <array>
#include <deque>
#include <optional>
#include <unordered_map>

#include "explain/difference.h"

namespace lazuli::explain {

/// The graphs seen so far: their ops' source lines, and how each differs from the nearest earlier
/// one. It is not thread-safe.
class History {
 public:
  struct Record {
    std::vector<Label> lines;
    /// Nothing if no earlier graph is like it.
    std::optional<Difference> difference;
  };

  /// Null for a new graph. A known one gets the lines that its ops had, and leaves those it has.
  const Record* recall(const Graph& graph);
  const Record& add(Occurrence occurrence);

 private:
  /// How often each op occurs in a graph, by a few bits of its name's hash.
  using Census = std::array<int32_t, 256>;

  /// The latest of those that have the most ops in common with `graph`, and at least half.
  const Occurrence* nearest(const Graph& graph, const Census& census) const;

  using Records = std::unordered_map<Hash, Record, Hash::Hasher>;
  /// What is seen in neither this generation nor the one before is forgotten.
  Records young_, old_;
  size_t young_size_ = 0;
  std::deque<std::pair<Occurrence, Census>> latest_;  ///< the newest first
};

}  // namespace lazuli::explain
