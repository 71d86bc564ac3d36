#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "explain/ledger.h"
#include "graph/graph.h"

namespace lazuli::explain {

/// The `cat` of a line has made a tensor longer than it ever was, `count` times.
struct Growth {
  Label line;
  int64_t count;
  int64_t bytes;  ///< that the tensor has now
};

/// Finds the tensors that keep growing, as in `cache = torch.cat([cache, new])`, by the largest
/// result that the `cat` of each line has had. It is not thread-safe.
class GrowthWatch {
 public:
  /// What grows must stem from a `cat`, through ops that keep its size. `note` gives the place
  /// where an input or an output remembers that for later graphs.
  std::vector<Growth> find(const Graph& graph, const std::function<bool&(ValueId)>& note);

 private:
  struct Record {
    int64_t largest = 0;
    int64_t growths = 0;  ///< in a row, that have not been reported
  };

  std::unordered_map<Label, Record> records_;
};

}  // namespace lazuli::explain
