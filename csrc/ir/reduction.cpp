#include "ir/reduction.h"

#include "ir/dims.h"
#include "ir/sharding.h"

namespace lazuli::ir {
namespace {

/// `reduce` or `reduce_window`, with results of this shape.
Tensors emit_reduction(Opcode op, const Tensors& inputs, const Tensors& initial, const Shape& shape,
                       const Attributes& attributes, const Reducer& reducer) {
  expect(inputs.size() == initial.size(), "each input of a reduction needs an initial value");
  Tensors operands = inputs;
  std::vector<Type> elements(2 * inputs.size());
  std::vector<Type> results;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Type element{inputs[i].dtype(), {}};
    expect(initial[i].type() == element && inputs[i].shape() == inputs[0].shape(),
           "the operands of a reduction do not match");
    operands.push_back(initial[i]);
    elements[i] = elements[inputs.size() + i] = element;
    results.push_back({element.dtype, shape});
  }
  Builder& builder = inputs[0].builder();
  const Block body = builder.region(elements, [&](const Tensors& values) {
    const auto middle = values.begin() + std::ssize(inputs);
    return reducer({values.begin(), middle}, {middle, values.end()});
  });
  return builder.emit(op, operands, results, attributes, {body});
}

/// Reduces one tensor with an op whose neutral element is `identity`.
Tensor fold(const Tensor& x, const Operand& identity, Tensor (*op)(const Operand&, const Operand&),
            const Shape& dims, bool keep_dims) {
  if (dims.empty()) return x;
  const Tensor wide = convert(x, math_type(x.dtype()));
  const auto reducer = [&](const Tensors& a, const Tensors& b) { return Tensors{op(a[0], b[0])}; };
  const Tensor initial = scalar(x.builder(), wide.dtype(), identity);
  return convert(reduce({wide}, {initial}, dims, reducer, keep_dims)[0], x.dtype());
}

/// The `count` windows along one dimension, with their elements along a new, last one.
Tensor windows_along(const Tensor& x, const Tensor& fill, const Window& window, int64_t dim,
                     int64_t count) {
  const auto only = [&](int64_t here, int64_t elsewhere) {
    Shape amounts(x.rank(), elsewhere);
    amounts[dim] = here;
    return amounts;
  };
  const Tensor padded = pad(x, fill, only(window.low[dim], 0), only(window.high[dim], 0),
                            only(window.input_dilations[dim] - 1, 0));
  Shape limits = padded.shape();
  Tensors elements;
  for (int64_t i = 0; i < window.sizes[dim]; ++i) {
    const int64_t first = i * window.dilations[dim];
    limits[dim] = first + dilated(count, window.strides[dim]);
    elements.push_back(
        unsqueeze(slice(padded, only(first, 0), limits, only(window.strides[dim], 1)), x.rank()));
  }
  return concatenate(elements, x.rank());
}

}  // namespace

Tensors reduce(const Tensors& inputs, const Tensors& initial, const Shape& dims,
               const Reducer& reducer, bool keep_dims) {
  if (dims.empty()) return inputs;
  Shape shape = inputs.at(0).shape();
  Tensors results = emit_reduction("stablehlo.reduce", inputs, initial,
                                   sizes_at(shape, other_dims(std::ssize(shape), dims)),
                                   {{"dimensions", dims}}, reducer);
  if (!keep_dims) return results;
  for (const int64_t dim : dims) shape[dim] = 1;
  for (Tensor& result : results) result = reshape(result, shape);
  return results;
}

Tensor sum(const Tensor& x, const Shape& dims, bool keep_dims) {
  return fold(x, 0, operator+, dims, keep_dims);
}

Tensor product(const Tensor& x, const Shape& dims, bool keep_dims) {
  return fold(x, 1, operator*, dims, keep_dims);
}

Tensor mean(const Tensor& x, const Shape& dims, bool keep_dims) {
  const Tensor total = sum(convert(x, math_type(x.dtype())), dims, keep_dims);
  const Tensor count = scalar(x.builder(), total.dtype(), element_count(sizes_at(x.shape(), dims)));
  return convert(quotient(total, count), x.dtype());
}

Tensor max(const Tensor& x, const Shape& dims, bool keep_dims) {
  return fold(x, lowest(x.builder(), math_type(x.dtype())), maximum, dims, keep_dims);
}

Tensor min(const Tensor& x, const Shape& dims, bool keep_dims) {
  return fold(x, highest(x.builder(), math_type(x.dtype())), minimum, dims, keep_dims);
}

Shape all_dims(const Tensor& x) { return other_dims(x.rank(), {}); }

Tensors reduce_window(const Tensors& inputs, const Tensors& initial, const Window& window,
                      const Reducer& reducer) {
  const Tensor& x = inputs.at(0);
  if (x.rank() == 0) return inputs;
  const Window full{
      or_default(window.sizes, x.rank(), 1),     or_default(window.strides, x.rank(), 1),
      or_default(window.low, x.rank(), 0),       or_default(window.high, x.rank(), 0),
      or_default(window.dilations, x.rank(), 1), or_default(window.input_dilations, x.rank(), 1)};
  const auto& [sizes, strides, low, high, dilations, input_dilations] = full;
  Shape shape, moving;
  for (int64_t i = 0; i < x.rank(); ++i) {
    const int64_t padded = low[i] + dilated(x.size(i), input_dilations[i]) + high[i];
    shape.push_back(window_count(padded, sizes[i], strides[i], dilations[i]));
    if (sizes[i] > 1 || low[i] != 0 || padded != x.size(i) || strides[i] > 1) moving.push_back(i);
  }
  // The partitioner aborts on several inputs that it has cut differently, and on some halos.
  const auto whole = [&](Tensors tensors) {
    for (Tensor& tensor : tensors) tensor = keep_whole(tensor, moving);
    return tensors;
  };
  if (x.builder().is_partitioned() && inputs.size() > 1) {
    Tensors reduced = whole(inputs);
    for (const int64_t dim : moving) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        reduced[i] = windows_along(reduced[i], initial[i], full, dim, shape[dim]);
      }
      reduced = reduce(reduced, initial, {x.rank()}, reducer);
    }
    return whole(reduced);
  }
  return whole(emit_reduction("stablehlo.reduce_window", whole(inputs), initial, shape,
                              {{"window_dimensions", sizes},
                               {"window_strides", strides},
                               {"base_dilations", input_dilations},
                               {"window_dilations", dilations},
                               {"padding", paddings(low, high)}},
                              reducer));
}

Tensors sort(const Tensors& inputs, int64_t dim,
             const std::function<Tensor(const Tensors&, const Tensors&)>& before) {
  if (inputs.at(0).numel() <= 1) return inputs;
  expect(dim >= 0 && dim < inputs[0].rank(), "a sort's dimension is out of range");
  std::vector<Type> elements;
  std::vector<Type> results;
  for (const Tensor& input : inputs) {
    expect(input.shape() == inputs[0].shape(), "the inputs of a sort differ in shape");
    elements.insert(elements.end(), 2, {input.dtype(), {}});
    results.push_back(input.type());
  }
  Builder& builder = inputs[0].builder();
  const Block comparator = builder.region(elements, [&](const Tensors& values) {
    Tensors left;
    Tensors right;
    for (size_t i = 0; i < values.size(); ++i) (i % 2 ? right : left).push_back(values[i]);
    return Tensors{before(left, right)};
  });
  return builder.emit("stablehlo.sort", inputs, results, {{"dimension", dim}, {"is_stable", true}},
                      {comparator});
}

}  // namespace lazuli::ir
