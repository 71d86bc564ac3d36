#pragma once

#include <vector>

#include "graph/graph.h"

namespace lazuli::compile {

/// How often a graph has come, and which of its numbers have differed.
struct Occurrences {
  explicit Occurrences(const Graph& graph) : first(graph.numbers), changing(first.size()) {}

  void add(const Graph& graph) {
    ++count;
    for (size_t i = 0; i < first.size(); ++i) {
      if (first[i] != graph.numbers[i]) changing[i] = true;
    }
  }

  int64_t count = 0;
  std::vector<int64_t> first;
  std::vector<bool> changing;
};

}  // namespace lazuli::compile
