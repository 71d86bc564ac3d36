#include "lower/sizes.h"

#include <algorithm>

namespace lazuli::lower {
namespace {

/// Beyond this, an argument is left to the full probe, and no arithmetic here overflows.
constexpr int64_t kLargestArgument = 1 << 20;

int64_t excess(int64_t size, int64_t kept = 2) { return std::max<int64_t>(size - kept, 0); }

Shape excesses(const Layout& layout) {
  Shape amounts = layout.sizes;
  for (int64_t& amount : amounts) amount = excess(amount);
  return amounts;
}

/// False if the ranks differ.
bool take_off(Layout& layout, const Shape& amounts) {
  if (layout.sizes.size() != amounts.size()) return false;
  std::ranges::transform(layout.sizes, amounts, layout.sizes.begin(), std::minus());
  return true;
}

/// The same for an argument, which may be absent.
bool take_off(Call& call, std::string_view name, const Shape& amounts) {
  return !call.has_tensor(name) || take_off(call.operands[call.find(name)->value], amounts);
}

/// An entry of a list of integers, in which one may stand for all. Nothing if it is unusual.
std::optional<int64_t> entry(const Call& call, std::string_view name, size_t index,
                             int64_t if_absent) {
  const Argument* list = call.find(name);
  if (list == nullptr || list->items.empty()) return if_absent;
  if (list->items.size() == 1) index = 0;
  if (index >= list->items.size()) return std::nullopt;
  const int64_t value = list->items[index].value;
  return value >= 0 && value < kLargestArgument ? std::optional(value) : std::nullopt;
}

/// How many strides a dimension can lose, and still have two whole windows.
int64_t spare_windows(int64_t size, int64_t window, int64_t stride, int64_t dilation) {
  return stride < 1
             ? 0
             : excess(size, std::max<int64_t>((window - 1) * dilation, 0) + 1 + stride) / stride;
}

std::optional<Growth> shrink_pool(Call& call, int64_t dims) {
  if (!call.has_tensor("self")) return std::nullopt;
  const Layout& x = call.operand("self");
  Shape in = excesses(x);
  Shape out = in;
  for (int64_t i = 0, d = x.rank() - dims; i < dims && d >= 0; ++i, ++d) {
    const auto window = entry(call, "kernel_size", i, 0);
    const auto stride = entry(call, "stride", i, window.value_or(0));
    const auto dilation = entry(call, "dilation", i, 1);
    if (!window || !stride || !dilation) return std::nullopt;
    out[d] = spare_windows(x.sizes[d], *window, *stride, *dilation);
    in[d] = out[d] * *stride;
  }
  if (!take_off(call, "self", in) || !take_off(call, "grad_output", out) ||
      !take_off(call, "indices", out)) {
    return std::nullopt;
  }
  return call.has_tensor("grad_output") ? Growth{in} : Growth{out, out};
}

/// The dimension that the parts are joined along, among so many.
std::optional<int64_t> joining_dim(const Call& call, int64_t rank) {
  const int64_t dim = call.find("dim")->value;
  if (dim < -rank || dim >= rank) return std::nullopt;
  return dim < 0 ? dim + rank : dim;
}

}  // namespace

std::optional<Growth> shrink_cat(Call& call) {
  Shape amounts = excesses(call.operands[0]);
  const std::optional<int64_t> dim = joining_dim(call, std::ssize(amounts));
  if (!dim) return std::nullopt;
  int64_t total = 0;
  for (Layout& part : call.operands) {
    if (part.sizes.size() != amounts.size()) return std::nullopt;
    total += amounts[*dim] = excess(part.sizes[*dim]);
    take_off(part, amounts);
  }
  amounts[*dim] = total;
  return Growth{amounts};
}

std::optional<Growth> shrink_stack(Call& call) {
  Shape amounts = excesses(call.operands[0]);
  const std::optional<int64_t> dim = joining_dim(call, std::ssize(amounts) + 1);
  for (Layout& part : call.operands) {
    if (!dim || !take_off(part, amounts)) return std::nullopt;
  }
  amounts.insert(amounts.begin() + *dim, 0);
  return Growth{amounts};
}

std::optional<Growth> shrink_repeat(Call& call) {
  Layout& x = call.operands[0];
  std::vector<Argument>& repeats = call.arguments[1].items;
  const int64_t added = std::ssize(repeats) - x.rank();
  if (added < 0) return std::nullopt;
  Shape growth;
  for (int64_t d = 0; d < std::ssize(repeats); ++d) {
    int64_t one = 1;
    int64_t& size = d < added ? one : x.sizes[d - added];
    int64_t& times = repeats[d].value;
    if (times < 1 || times > kLargestArgument) return std::nullopt;
    const int64_t whole = size * times;
    size -= excess(size);
    times -= excess(times);
    growth.push_back(whole - size * times);
  }
  return Growth{growth};
}

std::optional<Growth> shrink_padding(Call& call) {
  const std::vector<Argument>& pads = call.find(call.find("pad") ? "pad" : "padding")->items;
  if (!call.has_tensor("self")) return std::nullopt;
  const Layout& x = call.operand("self");
  Shape amounts = excesses(x);
  for (int64_t i = 0, d = x.rank() - 1; i + 1 < std::ssize(pads) && d >= 0; i += 2, --d) {
    const auto reach = [](const Argument& pad) {
      return std::abs(std::clamp(pad.value, -kLargestArgument, kLargestArgument));
    };
    if (std::max(reach(pads[i]), reach(pads[i + 1])) == kLargestArgument) return std::nullopt;
    amounts[d] = excess(x.sizes[d], 2 + reach(pads[i]) + reach(pads[i + 1]));
  }
  if (!take_off(call, "self", amounts) || !take_off(call, "grad_output", amounts))
    return std::nullopt;
  return Growth{amounts};
}

std::optional<Growth> shrink_convolution(Call& call) {
  if (!call.has_tensor("input") || !call.has_tensor("weight")) return std::nullopt;
  const Layout& x = call.operand("input");
  const Layout& w = call.operand("weight");
  // ATen chooses a library by the sizes, and those for volumes differ in their results' order.
  const auto is_plain = [](const Layout& t) {
    return t.is_contiguous() && (t.rank() < 5 || t.strides[1] != 1 || t.strides[0] == t.sizes[1]);
  };
  if (x.rank() < 3 || x.rank() != w.rank() ||
      (x.rank() > 4 && !std::ranges::all_of(call.operands, is_plain))) {
    return std::nullopt;
  }
  Shape in{excess(x.sizes[0]), 0};
  Shape out = in;
  for (int64_t d = 2; d < x.rank(); ++d) {
    const auto stride = entry(call, "stride", d - 2, 1);
    const auto padding = entry(call, "padding", d - 2, 0);
    const auto dilation = entry(call, "dilation", d - 2, 1);
    if (!stride || !padding || !dilation) return std::nullopt;
    const bool is_transposed = call.find("transposed")->value != 0;
    const int64_t steps = is_transposed ? excess(x.sizes[d], 2 + 2 * *padding)
                                        : spare_windows(x.sizes[d], w.sizes[d], *stride, *dilation);
    in.push_back(is_transposed ? steps : steps * *stride);
    out.push_back(is_transposed ? steps * *stride : steps);
  }
  if (!take_off(call, "input", in) || !take_off(call, "grad_output", out)) return std::nullopt;
  return Growth{call.has_tensor("grad_output") ? in : out};
}

std::optional<Growth> shrink_pool2d(Call& call) { return shrink_pool(call, 2); }
std::optional<Growth> shrink_pool3d(Call& call) { return shrink_pool(call, 3); }

std::optional<Growth> shrink_group_norm(Call& call) {
  const auto integer = [&](std::string_view name) -> int64_t& {
    return call.arguments[call.find(name) - call.arguments.data()].value;
  };
  if (!call.has_tensor("input") || call.operand("input").rank() < 2) return std::nullopt;
  const Layout& x = call.operand("input");
  const auto plane = [&] { return element_count(std::span(x.sizes).subspan(2)); };
  if (integer("N") != x.sizes[0] || integer("HxW") != plane()) return std::nullopt;
  Shape amounts = excesses(x);
  amounts[1] = 0;
  const Shape statistics{amounts[0], 0};
  if (!take_off(call, "input", amounts) || !take_off(call, "grad_out", amounts) ||
      !take_off(call, "mean", statistics) || !take_off(call, "rstd", statistics)) {
    return std::nullopt;
  }
  integer("N") = x.sizes[0];
  integer("HxW") = plane();
  return call.has_tensor("grad_out") ? Growth{amounts} : Growth{amounts, statistics, statistics};
}

std::optional<Growth> shrink_fft(Call& call) {
  Shape amounts = excesses(call.operands[0]);
  for (const Argument& dim : call.find("dim")->items) {
    if (dim.value < 0 || dim.value >= std::ssize(amounts)) return std::nullopt;
    amounts[dim.value] = 0;
  }
  take_off(call.operands[0], amounts);
  return Growth{amounts};
}

}  // namespace lazuli::lower
