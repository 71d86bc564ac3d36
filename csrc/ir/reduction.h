#pragma once

#include "ir/movement.h"

/// Ops that combine elements. Dimensions are non-negative; an empty list reduces nothing.
namespace lazuli::ir {

/// Takes the accumulators and the next elements, and gives the new accumulators.
using Reducer = std::function<Tensors(const Tensors&, const Tensors&)>;

/// `initial` holds one 0-dim tensor per input.
Tensors reduce(const Tensors& inputs, const Tensors& initial, const Shape& dims,
               const Reducer& reducer, bool keep_dims = false);
Tensor sum(const Tensor& x, const Shape& dims, bool keep_dims = false);
Tensor product(const Tensor& x, const Shape& dims, bool keep_dims = false);
Tensor mean(const Tensor& x, const Shape& dims, bool keep_dims = false);
Tensor max(const Tensor& x, const Shape& dims, bool keep_dims = false);  ///< On bool: any
Tensor min(const Tensor& x, const Shape& dims, bool keep_dims = false);  ///< On bool: all
/// 0, 1, ..., rank - 1.
Shape all_dims(const Tensor& x);

/// One entry per dimension. An empty list means ones, or zeros for the padding.
struct Window {
  Shape sizes{};
  Shape strides{};
  Shape low{};
  Shape high{};
  Shape dilations{};
  Shape input_dilations{};
};

Tensors reduce_window(const Tensors& inputs, const Tensors& initial, const Window& window,
                      const Reducer& reducer);

/// A stable sort of all `inputs` along `dim`. `before` takes two elements of each input.
Tensors sort(const Tensors& inputs, int64_t dim,
             const std::function<Tensor(const Tensors&, const Tensors&)>& before);

}  // namespace lazuli::ir
