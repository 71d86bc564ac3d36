#include "ir/control.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "ir/dims.h"
#include "ir/movement.h"
#include "ir/sharding.h"

namespace lazuli::ir {
namespace {

Tensors start_of_row(const Tensor& stack, const Tensor& index) {
  Tensors starts(stack.rank(), scalar(stack.builder(), DType::kI64, 0));
  starts[0] = index;
  return starts;
}

Tensor with_rows(const Tensor& stack, const Tensor& first, const Tensor& rows) {
  Tensors operands{keep_whole(stack, {0}), keep_whole(rows, {0})};
  std::ranges::copy(start_of_row(stack, first), std::back_inserter(operands));
  return keep_whole(emit_shaped("stablehlo.dynamic_update_slice", operands, stack.shape()), {0});
}

}  // namespace

Tensors repeat(int64_t count, const Tensors& state, const LoopBody& body) {
  return repeat_while([&](const Tensor& i, const Tensors&) { return i < count; }, state, body);
}

Tensors repeat_while(const std::function<Tensor(const Tensor&, const Tensors&)>& goes_on,
                     const Tensors& state, const LoopBody& body) {
  Builder& builder = state.at(0).builder();
  Tensors carried = state;
  carried.push_back(scalar(builder, DType::kI64, 0));
  std::vector<Type> types;
  for (const Tensor& x : carried) types.push_back(x.type());

  const auto test = [&](const Tensors& values) {
    return Tensors{goes_on(values.back(), {values.begin(), values.end() - 1})};
  };
  const auto advance = [&](const Tensors& values) {
    Tensors next = body(values.back(), {values.begin(), values.end() - 1});
    next.push_back(values.back() + 1);
    expect(std::ranges::equal(next, types, {}, &Tensor::type), "a loop changes its state's type");
    return next;
  };
  Tensors last = builder.emit("stablehlo.while", carried, types, {},
                              {builder.region(types, test, /*captures=*/true),
                               builder.region(types, advance, /*captures=*/true)});
  last.pop_back();
  return last;
}

Tensors branch(const Tensor& predicate, const std::function<Tensors()>& if_true,
               const std::function<Tensors()>& if_false) {
  Builder& builder = predicate.builder();
  std::vector<Block> regions;
  for (const auto* each : {&if_false, &if_true}) {
    regions.push_back(
        builder.region({}, [&](const Tensors&) { return (*each)(); }, /*captures=*/true));
  }
  std::vector<Type> types;
  for (const Tensor& x : regions[0].results) types.push_back(x.type());
  expect(std::ranges::equal(regions[1].results, types, {}, &Tensor::type),
         "branches differ in type");
  return builder.emit("stablehlo.case", {convert(predicate, DType::kI32)}, types, {},
                      std::move(regions));
}

Tensor row_at(const Tensor& stack, const Tensor& index) {
  Shape sizes = stack.shape();
  sizes[0] = 1;
  return reshape(dynamic_slice(stack, start_of_row(stack, index), sizes),
                 {sizes.begin() + 1, sizes.end()});
}

Tensor with_row(const Tensor& stack, const Tensor& index, const Tensor& row) {
  return with_rows(stack, index, unsqueeze(row, 0));
}

Tensor take_row(const Tensor& stack, int64_t index) {
  Builder& builder = stack.builder();
  if (!builder.platform)
    return reshape(narrow(stack, 0, index, 1), {stack.shape().begin() + 1, stack.shape().end()});
  // With the stack behind the barrier too, the rows are not fused into one large kernel.
  const Tensor place = scalar(builder, DType::kI64, index);
  const Tensors hidden =
      builder.emit("stablehlo.optimization_barrier", {stack, place}, {stack.type(), place.type()});
  return row_at(hidden[0], hidden[1]);
}

Tensor join_rows(const Tensors& parts) {
  constexpr ptrdiff_t kPerKernel = 4;
  Builder& builder = parts.at(0).builder();
  if (!builder.is_for_accelerator() || std::ssize(parts) <= kPerKernel)
    return concatenate(parts, 0);
  Type type = parts[0].type();
  for (const Tensor& part : parts | std::views::drop(1)) type.shape[0] += part.size(0);
  Tensor stack = barrier(full(builder, type, 0));
  int64_t first = 0;
  for (auto next = parts.begin(); next != parts.end();) {
    const auto end = next + std::min(kPerKernel, parts.end() - next);
    const Tensor rows = concatenate({std::exchange(next, end), end}, 0);
    stack = barrier(with_rows(stack, barrier(scalar(builder, DType::kI64, first)), rows));
    first += rows.size(0);
  }
  return stack;
}

}  // namespace lazuli::ir
