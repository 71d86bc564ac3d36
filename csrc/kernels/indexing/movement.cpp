// The ops that are strided copies.

#include <algorithm>
#include "kernels/simd/copy.h"
#include "kernels/simd/site.h"

namespace lazuli::kernels::LAZULI_ISA {

Kernel prepare(const Copy& copy, const Machine& /*machine*/) {
  return [copy](const Arguments& in) {
    const auto& [from, to] = copy;
    if (from.dtype == to.dtype)
      return copy_elements(from, in.tensors[0], in.tensors[1], to.strides);
    convert_elements(from, in.tensors[0], to.dtype, in.tensors[1], to.strides);
  };
}

Kernel clone(const Site& site) {
  return [x = site.tensor("self"), y = site.result(0)](const Arguments& in) {
    copy_elements(x, x.as<void>(in), y.as<void>(in), y.strides);
  };
}

Kernel flip(const Site& site) {
  Slot x = site.tensor("self");
  if (x.rank() == 0) return {};
  int64_t first = 0;
  for (const int64_t given : site.integers("dims")) {
    const int64_t dim = given < 0 ? given + x.rank() : given;
    first += (x.sizes[dim] - 1) * x.strides[dim] * x.item_size;
    x.strides[dim] = -x.strides[dim];
  }
  return [x, first, y = site.result(0)](const Arguments& in) {
    copy_elements(x, x.as<char>(in) + first, y.as<void>(in), y.strides);
  };
}

Kernel repetition(const Site& site) {
  const Slot x = site.tensor("self");
  const Slot y = site.result(0);
  // Each dimension becomes two, of which the outer one stands still in x.
  Layout spread{x.dtype, x.item_size};
  Shape strides;
  for (int64_t d = -y.rank(); d < 0; ++d) {
    const bool is_new = x.rank() < -d;
    const int64_t size = is_new ? 1 : x.size(d);
    spread.sizes.insert(spread.sizes.end(), {y.size(d) / size, size});
    spread.strides.insert(spread.strides.end(), {0, is_new ? 0 : x.stride(d)});
    strides.insert(strides.end(), {size * y.stride(d), y.stride(d)});
  }
  return [=, from = x.index, to = y.index](const Arguments& in) {
    copy_elements(spread, in.tensors[from], in.tensors[to], strides);
  };
}

Kernel padding_from_inside(const Site& site) {
  const Slot x = site.tensor("self");
  const Slot y = site.result(0);
  const Shape amounts = site.integers("padding");
  // On short lines, the borders are most of the work, and ATen's single pass is faster.
  if (std::ranges::min(amounts) < 0 || (y.stride(-1) == 1 && x.size(-1) < 16)) return {};
  return [=, step = site.family().starts_with("reflection") ? 1 : 0](const Arguments& in) {
    float* first = y(in);
    for (int64_t i = 0; i < std::ssize(amounts); i += 2) first += amounts[i] * y.stride(-1 - i / 2);
    copy_tensor(x.sizes, x(in), x.strides, first, y.strides);
    // What is filled grows by one dimension's borders at a time.
    Shape filled = x.sizes;
    for (int64_t i = 0, d = y.rank() - 1; i < std::ssize(amounts); i += 2, --d) {
      const int64_t stride = y.strides[d];
      Shape strides = y.strides;
      strides[d] *= -step;
      const auto border = [&](int64_t width, int64_t from, int64_t to) {
        filled[d] = width;
        if (width > 0)
          copy_tensor(filled, first + from * stride, strides, first + to * stride, y.strides);
      };
      border(amounts[i], step * amounts[i], -amounts[i]);
      border(amounts[i + 1], x.sizes[d] - 1 - step, x.sizes[d]);
      filled[d] = y.sizes[d];
      first -= amounts[i] * stride;
    }
  };
}

Kernel concatenation(const Site& site) {
  const Slot whole = site.result(0);
  const std::vector<Slot> parts = site.tensors("tensors");
  const int64_t dim = (site.integer("dim") + whole.rank()) % whole.rank();
  if (!std::ranges::all_of(parts, [&](const Slot& x) { return x && x.dtype == whole.dtype; }))
    return {};
  Shape strides = whole.strides;
  const bool stacks = parts[0].rank() < whole.rank();
  if (stacks) strides.erase(strides.begin() + dim);
  return
      [=, step = whole.strides[dim] * whole.item_size, result = whole.index](const Arguments& in) {
        char* to = static_cast<char*>(in.tensors[result]);
        for (const Slot& part : parts) {
          copy_elements(part, in.tensors[part.index], to, strides);
          to += step * (stacks ? 1 : part.sizes[dim]);
        }
      };
}

}  // namespace lazuli::kernels::LAZULI_ISA
