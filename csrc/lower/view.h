#pragma once

#include "graph/layout.h"
#include "ir/movement.h"

/// Resolves strided views against a storage, which is any tensor taken in row-major order. A
/// storage is never complex: it holds real and imaginary parts in turn.
namespace lazuli::lower {

/// Where a view starts, in elements: `fixed`, unless there is a run-time value in `moving`.
struct Offset {
  int64_t fixed = 0;
  ir::Tensor moving;
};

/// The bytes of `storage` as another type of the same size.
ir::Tensor reinterpret(const ir::Tensor& storage, const Type& type);
/// The type to give a storage of so many bytes that is seen through `view`: the view's own shape in
/// memory if it covers them, and else a vector.
Type storage_type(const Layout& view, int64_t bytes);
/// The contiguous layout of that type, or of bytes if there is no such type.
Layout stored_layout(const Layout& view, int64_t bytes);
/// The storage that holds `x` in a dense layout.
ir::Tensor to_storage(const ir::Tensor& x, const Layout& layout);

ir::Tensor read_view(const ir::Tensor& storage, const Layout& view, const Offset& offset);
/// `storage` with the view's elements replaced by those of `x`.
ir::Tensor write_view(const ir::Tensor& storage, const Layout& view, const Offset& offset,
                      const ir::Tensor& x);
/// The same for a storage of zeros, as in the gradient of a slice. That is a pad, which fuses.
ir::Tensor write_view_into_zeros(int64_t bytes, const Layout& view, const Offset& offset,
                                 const ir::Tensor& x);

}  // namespace lazuli::lower
