#include "ir/control.h"

#include <algorithm>

#include "ir/dims.h"
#include "ir/elementwise.h"

namespace lazuli::ir {

Tensors repeat(int64_t count, const Tensors& state,
               const std::function<Tensors(const Tensor&, const Tensors&)>& body) {
  Builder& builder = state.at(0).builder();
  Tensors carried = state;
  carried.push_back(scalar(builder, DType::kI64, 0));
  std::vector<Type> types;
  for (const Tensor& x : carried) types.push_back(x.type());

  const auto goes_on = [&](const Tensors& values) { return Tensors{values.back() < count}; };
  const auto advance = [&](const Tensors& values) {
    Tensors next = body(values.back(), {values.begin(), values.end() - 1});
    next.push_back(values.back() + 1);
    expect(std::ranges::equal(next, types, {}, &Tensor::type), "a loop changes its state's type");
    return next;
  };
  Tensors last = builder.emit("stablehlo.while", carried, types, {},
                              {builder.region(types, goes_on, /*captures=*/true),
                               builder.region(types, advance, /*captures=*/true)});
  last.pop_back();
  return last;
}

}  // namespace lazuli::ir
