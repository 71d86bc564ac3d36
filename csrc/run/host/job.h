#pragma once

#include <c10/core/Storage.h>

#include <exception>
#include <future>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace lazuli::compile {
struct Runnable;
}

namespace lazuli::explain {
struct Origin;
}

namespace lazuli::run {

/// What is known about integers that came from the host, which may prove them valid as indices.
struct IntegerRange {
  DType dtype;
  int64_t min, max;
  int64_t second_min;  ///< the smallest above `min`, for labels that have an `ignore_index`
  bool is_exact;       ///< these extremes occur, rather than only bound the values
};

/// The contents of a storage at one moment. Whoever shares it keeps it from being written over.
struct Value {
  static constexpr uint64_t kNotLaunched = std::numeric_limits<uint64_t>::max();

  int64_t bytes = 0;
  /// How many ops had been recorded when its storage came to be.
  uint64_t birth = 0;
  /// The job that sets `memory` or `error`; 0 if it needs none.
  uint64_t ticket = 0;
  /// Valid for the result of a collective, which sets them instead.
  std::shared_future<void> arrival;
  c10::Storage memory;  ///< see `run/device/array.h`
  std::exception_ptr error;

  /// How many jobs refer to it only because the devices have not finished them. It is the
  /// executor's.
  int flights = 0;

  /// How many more runs in a row must want it packed before it is, and how many after a run that
  /// does not. These are the executor's too.
  int64_t runs_until_packed = 2, patience = 2;

  // The recorder's notes.
  uint64_t trace = 0;  ///< the last trace that knew it, as `id`
  ValueId id = kNone;
  std::optional<IntegerRange> range;
  std::shared_ptr<const explain::Origin> origin;  ///< if it came from the host
  bool stems_from_cat = false;                    ///< see `explain/growth.h`
};

using ValuePtr = std::shared_ptr<Value>;

/// One run of a graph.
struct Job {
  std::shared_ptr<const Graph> graph;
  /// Null if planning failed. The graph then runs op by op.
  std::shared_ptr<const compile::Runnable> runnable;
  /// By id; only the graph's inputs and outputs are here.
  std::vector<ValuePtr> values;
  /// How many ops had been recorded before the graph's first.
  uint64_t clock = 0;
  int threads = 1;
};

}  // namespace lazuli::run
