#include "lower/view.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "graph/form.h"

namespace lazuli::lower {
namespace {

using namespace ir;

/// The dimensions along which a view moves through memory, outermost first.
struct Axes {
  Shape dims;
  Shape sizes;
  Shape strides;

  explicit Axes(const Layout& view) {
    for (const int64_t d : view.memory_order()) {
      if (view.sizes[d] == 1 || view.strides[d] == 0) continue;
      dims.push_back(d);
      sizes.push_back(view.sizes[d]);
      strides.push_back(view.strides[d]);
    }
  }
};

/// A view as a strided slice of the storage reshaped to `extents`.
struct Box {
  Shape extents, starts, counts, steps;

  Shape limits() const {
    Shape limits(extents.size());
    for (size_t i = 0; i < limits.size(); ++i) {
      limits[i] = starts[i] + (counts[i] - 1) * steps[i] + 1;
    }
    return limits;
  }
};

/// Nothing if the view's rows wrap around or overlap.
std::optional<Box> fit_box(int64_t total, const Axes& axes, int64_t offset) {
  Box box;
  int64_t row = total;
  const auto split = [&](int64_t count, int64_t stride) {
    const int64_t unit = std::gcd(stride, row);
    box.extents.push_back(row / unit);
    box.starts.push_back(offset / unit);
    box.counts.push_back(count);
    box.steps.push_back(stride / unit);
    offset %= unit;
    row = unit;
  };
  for (size_t i = 0; i < axes.dims.size(); ++i) split(axes.sizes[i], axes.strides[i]);
  if (row > 1) split(1, 1);
  const Shape limits = box.limits();
  for (size_t i = 0; i < limits.size(); ++i) {
    if (limits[i] > box.extents[i]) return std::nullopt;
  }
  return box;
}

Tensor start_of(Builder& builder, const Offset& offset) {
  return offset.moving ? offset.moving : scalar(builder, DType::kI64, offset.fixed);
}

/// The position in the storage of each of the view's elements.
Tensor positions(Builder& builder, const Axes& axes, const Offset& offset) {
  const Type type{DType::kI64, axes.sizes};
  Tensor position = broadcast_to(start_of(builder, offset), axes.sizes);
  for (int64_t i = 0; i < std::ssize(axes.dims); ++i) {
    position = position + iota(builder, type, i) * axes.strides[i];
  }
  return position;
}

Tensor as_dtype(const Tensor& storage, DType dtype) {
  if (storage.dtype() == dtype) return storage;
  return reinterpret(storage, {dtype, {storage.type().bytes() / byte_size(dtype)}});
}

Shape ranks_of(const Shape& keys) {
  Shape order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t i) { return keys[i]; });
  return order;
}

/// From the shape `axes.sizes` to the view's own.
Tensor to_logical(const Tensor& x, const Axes& axes, const Layout& view) {
  Shape unexpanded(view.rank(), 1);
  for (const int64_t d : axes.dims) unexpanded[d] = view.sizes[d];
  return broadcast_to(reshape(transpose(x, ranks_of(axes.dims)), unexpanded), view.sizes);
}

Tensor to_physical(const Tensor& x, const Axes& axes) {
  Shape unexpanded(x.rank(), 1);
  for (const int64_t d : axes.dims) unexpanded[d] = x.size(d);
  Shape squeezed = unexpanded;
  std::erase(squeezed, 1);
  const Tensor distinct = reshape(slice(x, Shape(x.rank(), 0), unexpanded), squeezed);
  return transpose(distinct, ranks_of(ranks_of(axes.dims)));
}

Tensor read_axes(const Tensor& storage, const Axes& axes, const Offset& offset, int64_t span) {
  if (offset.moving) {
    const Tensor window = dynamic_slice(flatten(storage), {offset.moving}, {span});
    const int64_t whole_rows = axes.dims.empty() ? 1 : axes.sizes[0] * axes.strides[0];
    return read_axes(pad(window, 0, {0}, {std::max<int64_t>(whole_rows - span, 0)}), axes, {},
                     span);
  }
  if (const auto box = fit_box(storage.numel(), axes, offset.fixed)) {
    const Tensor part =
        slice(reshape(storage, box->extents), box->starts, box->limits(), box->steps);
    return reshape(part, axes.sizes);
  }
  return gather(flatten(storage), {0}, {positions(storage.builder(), axes, offset)});
}

/// `x` in its place in the box's extents, with zeros around it.
Tensor spread(const Tensor& x, const Box& box) {
  Shape after = box.limits();
  Shape gaps = box.steps;
  for (size_t i = 0; i < after.size(); ++i) {
    after[i] = box.extents[i] - after[i];
    gaps[i] -= 1;
  }
  return pad(reshape(x, box.counts), 0, box.starts, after, gaps);
}

Tensor write_box(const Tensor& storage, const Box& box, const Tensor& x) {
  const Tensor base = reshape(storage, box.extents);
  if (std::ranges::any_of(box.steps, [](int64_t step) { return step > 1; })) {
    return select(spread(full(x.builder(), {DType::kBool, box.counts}, 1), box), spread(x, box),
                  base);
  }
  Tensors starts;
  for (const int64_t start : box.starts) starts.push_back(scalar(x.builder(), DType::kI64, start));
  return dynamic_update_slice(base, reshape(x, box.counts), starts);
}

/// A complex view as one of its parts, which lie side by side along a last dimension.
Layout as_stored(const Layout& view) {
  if (!is_complex(view.dtype)) return view;
  Layout pairs{part_type(view.dtype), view.item_size / 2, view.sizes, view.strides};
  for (int64_t& stride : pairs.strides) stride *= 2;
  pairs.sizes.push_back(2);
  pairs.strides.push_back(1);
  return pairs;
}

Offset as_stored(const Offset& offset, const Layout& view) {
  if (!is_complex(view.dtype)) return offset;
  return {2 * offset.fixed, offset.moving ? offset.moving * 2 : Tensor()};
}

/// It is its own inverse.
Tensor with_signs_of(const Layout& view, const Tensor& x) {
  const Tensor y = view.conjugate ? conjugate(x) : x;
  return view.negative ? -y : y;
}

Tensor as_stored(const Tensor& x, const Layout& view) {
  Tensor y = with_signs_of(view, x);
  if (!is_complex(view.dtype)) return y;
  return concatenate({unsqueeze(real_part(y), y.rank()), unsqueeze(imaginary_part(y), y.rank())},
                     y.rank());
}

Tensor as_seen(const Tensor& x, const Layout& view) {
  if (!is_complex(view.dtype)) return with_signs_of(view, x);
  const auto part = [&](int64_t i) { return reshape(narrow(x, view.rank(), i, 1), view.sizes); };
  const Tensor real = part(0);
  return with_signs_of(view, complex(real, part(1)));
}

Tensor write_stored(const Tensor& storage, const Layout& view, const Offset& offset,
                    const Tensor& x) {
  if (view.dtype == DType::kBool && storage.dtype() != DType::kBool) {
    // As bools, the bytes outside the view would all become 0 or 1.
    Layout bytes = view;
    bytes.dtype = DType::kU8;
    return write_stored(storage, bytes, offset, convert(x, DType::kU8));
  }
  const Axes axes(view);
  const Tensor base = as_dtype(storage, view.dtype);
  const Tensor update = to_physical(x, axes);
  if (!offset.moving) {
    if (const auto box = fit_box(base.numel(), axes, offset.fixed)) {
      return write_box(base, *box, update);
    }
  }
  if (view.is_dense()) {
    return dynamic_update_slice(flatten(base), flatten(update), {start_of(x.builder(), offset)});
  }
  return scatter(flatten(base), {0}, {positions(x.builder(), axes, offset)}, update);
}

}  // namespace

Tensor reinterpret(const Tensor& storage, const Type& type) {
  if (storage.dtype() == type.dtype) return reshape(storage, type.shape);
  if (storage.dtype() == DType::kBool) return reinterpret(convert(storage, DType::kU8), type);
  if (type.dtype == DType::kBool) {
    return convert(reinterpret(storage, {DType::kU8, type.shape}), DType::kBool);
  }
  const int64_t ratio = byte_size(type.dtype) / byte_size(storage.dtype());
  const Tensor grouped = ratio > 1 ? reshape(storage, {storage.numel() / ratio, ratio}) : storage;
  return reshape(bitcast(grouped, type.dtype), type.shape);
}

Type storage_type(const Layout& view, int64_t bytes) {
  const Layout stored = as_stored(view);
  return {stored.dtype,
          stored.covers(bytes) ? Axes(stored).sizes : Shape{bytes / stored.item_size}};
}

Layout stored_layout(const Layout& view, int64_t bytes) {
  const bool has_type = is_lowerable(view.dtype) && bytes % view.item_size == 0;
  return contiguous_layout(has_type ? storage_type(view, bytes) : Type{DType::kU8, {bytes}});
}

Tensor to_storage(const Tensor& x, const Layout& layout) {
  return to_physical(as_stored(x, layout), Axes(as_stored(layout)));
}

Tensor read_view(const Tensor& storage, const Layout& view, const Offset& offset) {
  const Layout stored = as_stored(view);
  const Axes axes(stored);
  const Offset start = as_stored(offset, view);
  const Tensor elements = read_axes(as_dtype(storage, stored.dtype), axes, start, stored.span());
  return as_seen(to_logical(elements, axes, stored), view);
}

Tensor write_view(const Tensor& storage, const Layout& view, const Offset& offset,
                  const Tensor& x) {
  const Offset start = as_stored(offset, view);
  return write_stored(storage, as_stored(view), start, as_stored(x, view));
}

Tensor write_view_into_zeros(int64_t bytes, const Layout& view, const Offset& offset,
                             const Tensor& x) {
  const Layout stored = as_stored(view);
  const Axes axes(stored);
  const int64_t total = bytes / stored.item_size;
  if (!offset.moving) {
    if (const auto box = fit_box(total, axes, as_stored(offset, view).fixed))
      return spread(to_physical(as_stored(x, view), axes), *box);
  }
  return write_view(full(x.builder(), {stored.dtype, {total}}, 0), view, offset, x);
}

}  // namespace lazuli::lower
