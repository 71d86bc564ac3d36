#pragma once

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
  std::vector<Growth> find(const Graph& graph);

 private:
  struct Record {
    int64_t largest = 0;
    int64_t growths = 0;  ///< in a row, that have not been reported
  };

  std::unordered_map<Label, Record> records_;
};

}  // namespace lazuli::explain
