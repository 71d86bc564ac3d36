#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/layout.h"

namespace lazuli::run::collectives {

/// One replica's part in a collective, less its data. The inputs, all of one dtype, are flattened
/// and joined. What comes back is dealt out to the outputs in order.
struct Collective {
  enum class Kind : uint8_t {
    kSum,
    kProduct,
    kMin,
    kMax,
    kAnd,
    kOr,
    kXor,
    kBroadcast,   ///< the root's inputs come back
    kGather,      ///< every member's inputs come back, one member after the other
    kSumScatter,  ///< of the sum, cut into equal pieces, piece i comes back to member i
    kAllToAll,    ///< input i goes to member i, and output i comes from it
  };

  Kind kind = Kind::kSum;
  /// The call as the user knows it. The members must agree on it, and, unless it is an all-to-all,
  /// on the inputs' shapes and dtype.
  std::string name;
  int root = 0;
  double scale = 1;  ///< of a reduction's result
  const std::string* source_line = nullptr;
  int device = 0;
  /// Whether it runs as a program on the members' devices. It then has one flat output at most.
  bool on_devices = false;
  std::vector<Layout> inputs;
  std::vector<Layout> outputs;
};

/// What has to be the same on every member: `all_reduce(sum) of float32[2, 3]`.
std::string signature(const Collective& collective);
/// The signature and the user's line.
std::string describe(const Collective& collective);

}  // namespace lazuli::run::collectives
