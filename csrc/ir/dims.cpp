#include "ir/dims.h"

#include <algorithm>

namespace lazuli::ir {
namespace {

const char* dtype_text(DType dtype) {
  switch (dtype) {
    using enum DType;
      // clang-format off
    case kBool: return "i1";
    case kI8: return "i8";
    case kI16: return "i16";
    case kI32: return "i32";
    case kI64: return "i64";
    case kU8: return "ui8";
    case kU16: return "ui16";
    case kU32: return "ui32";
    case kU64: return "ui64";
    case kF16: return "f16";
    case kBF16: return "bf16";
    case kF32: return "f32";
    case kF64: return "f64";
      // clang-format on
  }
  throw std::logic_error("StableHLO writer: this dtype cannot be lowered");
}

std::string joined(const Shape& numbers) {
  std::string text;
  for (const int64_t number : numbers) {
    if (!text.empty()) text += ", ";
    text += std::to_string(number);
  }
  return text;
}

}  // namespace

std::string type_text(const Type& type) {
  std::string text = "tensor<";
  for (const int64_t size : type.shape) {
    expect(size >= 0, "a size is negative");
    text.append(std::to_string(size)).push_back('x');
  }
  text.append(dtype_text(type.dtype)).push_back('>');
  return text;
}

std::string list_text(const Shape& numbers) { return "[" + joined(numbers) + "]"; }

std::string array_text(const Shape& numbers) {
  return numbers.empty() ? "array<i64>" : "array<i64: " + joined(numbers) + ">";
}

std::string padding_text(const Shape& low, const Shape& high) {
  std::string pairs;
  for (size_t i = 0; i < low.size(); ++i) pairs += (i ? ", " : "") + list_text({low[i], high[i]});
  return "dense<[" + pairs + "]> : " + type_text({DType::kI64, {std::ssize(low), 2}});
}

Shape or_default(const Shape& numbers, int64_t count, int64_t fallback) {
  expect(numbers.empty() || std::ssize(numbers) == count, "a list needs one entry per dimension");
  return numbers.empty() ? Shape(count, fallback) : numbers;
}

Shape other_dims(int64_t rank, const Shape& dims) {
  Shape others;
  for (int64_t dim = 0; dim < rank; ++dim) {
    if (std::ranges::find(dims, dim) == dims.end()) others.push_back(dim);
  }
  expect(std::ssize(others) + std::ssize(dims) == rank, "a dimension is repeated or out of range");
  return others;
}

Shape sizes_at(const Shape& shape, const Shape& dims) {
  Shape sizes;
  for (const int64_t dim : dims) sizes.push_back(shape.at(dim));
  return sizes;
}

int64_t window_count(int64_t size, int64_t window, int64_t stride, int64_t dilation) {
  const int64_t extent = dilated(window, dilation);
  return size <= 0 || extent > size ? 0 : (size - extent) / stride + 1;
}

int64_t dilated(int64_t size, int64_t dilation) {
  return size == 0 ? 0 : (size - 1) * dilation + 1;
}

}  // namespace lazuli::ir
