// ATen's kernel is as fast. But it comes first in a step, while Python is still busy, and would
// wait at OpenMP's barrier for a worker that has no core.

#include <stdexcept>

#include "kernels/simd/copy.h"
#include "kernels/simd/site.h"
#include "kernels/simd/work.h"

namespace lazuli::kernels::LAZULI_ISA {

Kernel embedding(const Site& site) {
  const Slot table = site.tensor("weight");
  const Slot indices = site.tensor("indices");
  const Slot result = site.result(0);
  if (table.rank() != 2 || indices.dtype != DType::kI64 || !result.is_contiguous()) return {};
  return [=](const Arguments& in) {
    const int64_t width = table.size(1);
    in_pieces(indices.numel(), 4 * width, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        int64_t at = 0;
        for (int64_t d = indices.rank() - 1, rest = row; d >= 0; rest /= indices.size(d--)) {
          at += rest % indices.size(d) * indices.stride(d);
        }
        const int64_t index = indices.as<int64_t>(in)[at];
        if (index < 0 || index >= table.size(0))
          throw std::out_of_range("An index is out of range.");
        copy_matrix({table(in) + index * table.stride(0), 0, table.stride(1)},
                    {result(in) + row * width}, 1, width);
      }
    });
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
