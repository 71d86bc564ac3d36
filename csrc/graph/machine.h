#pragma once

#include <set>
#include <string>

#include "graph/type.h"
#include "support/platform.h"

namespace lazuli {

enum class InstructionSet : uint8_t { kGeneric, kAvx2, kAvx512 };

/// Which products are left to ATen. Each has those before it too.
enum class LibraryProducts : uint8_t {
  kNothing,
  kDotProducts,  ///< large ones of bfloat16 or int8, with AVX512-BF16 and VNNI
  kMatrixUnits,  ///< with AMX, also convolutions and attention of those
  kEverything,   ///< on another architecture, where ours were never timed, also of float32
};

/// What a plan is made for. Lowerings, kernels and the planner are given one, and read no setting.
struct Machine {
  Platform platform = Platform::kCpu;
  /// Values live in the plugin's buffers, which the host cannot touch.
  bool has_device_memory = false;
  int threads = 1;
  InstructionSet instruction_set = InstructionSet::kGeneric;
  LibraryProducts library_products = LibraryProducts::kNothing;
  /// The names in `LAZULI_DISABLE`.
  std::set<std::string, std::less<>> disabled;
  /// Whether a step may be cut into pieces where it repeats itself.
  bool cuts_repeats = true;
  /// Whether StableHLO is to say which op and line each operation comes from.
  bool wants_locations = false;

  /// Whether ATen's product of large matrices of this dtype beats one in float32.
  bool multiplies(DType dtype) const {
    return library_products != LibraryProducts::kNothing &&
           (dtype == DType::kBF16 || dtype == DType::kI8);
  }
  /// Whether its convolutions and its attention do too.
  bool has_matrix_units_for(DType dtype) const {
    return multiplies(dtype) && library_products >= LibraryProducts::kMatrixUnits;
  }

  /// This process's, by its settings and this thread's count of workers.
  static Machine current();
};

}  // namespace lazuli
