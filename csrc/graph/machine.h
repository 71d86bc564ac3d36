#pragma once

#include <set>
#include <string>

#include "graph/type.h"
#include "support/platform.h"

namespace lazuli {

enum class InstructionSet : uint8_t { kGeneric, kAvx2, kAvx512 };

/// What ATen multiplies 16-bit floats and 8-bit integers with, where ours are widened to float32.
enum class NarrowProducts : uint8_t {
  kNothing,
  kDotProducts,  ///< AVX512-BF16 and VNNI
  kMatrixUnits,  ///< AMX; and whatever another architecture has, where ours were never timed
};

/// What a plan is made for. Lowerings, kernels and the planner are given one, and read no setting.
struct Machine {
  Platform platform = Platform::kCpu;
  /// Values live in the plugin's buffers, which the host cannot touch.
  bool has_device_memory = false;
  int threads = 1;
  InstructionSet instruction_set = InstructionSet::kGeneric;
  NarrowProducts narrow_products = NarrowProducts::kNothing;
  /// The names in `LAZULI_DISABLE`.
  std::set<std::string, std::less<>> disabled;
  /// Whether StableHLO is to say which op and line each operation comes from.
  bool wants_locations = false;

  /// Whether ATen's product of large matrices of this dtype beats one in float32.
  bool multiplies(DType dtype) const {
    return narrow_products != NarrowProducts::kNothing &&
           (dtype == DType::kBF16 || dtype == DType::kI8);
  }
  /// Whether its convolutions and its attention do too.
  bool has_matrix_units_for(DType dtype) const {
    return multiplies(dtype) && narrow_products == NarrowProducts::kMatrixUnits;
  }

  /// This process's, by its settings and this thread's count of workers.
  static Machine current();
};

}  // namespace lazuli
