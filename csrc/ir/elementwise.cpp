#include "ir/elementwise.h"

#include <limits>

#include "ir/dims.h"

namespace lazuli::ir {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

const Tensor* tensor_in(const Operand& operand) { return std::get_if<Tensor>(&operand.value); }

template <class T>
T number_in(const Operand& operand) {
  if (const auto* integer = std::get_if<int64_t>(&operand.value)) return static_cast<T>(*integer);
  return static_cast<T>(std::get<double>(operand.value));
}

Constant literal(DType dtype, const Operand& number) {
  if (dtype == DType::kBool) return {dtype, int64_t{number_in<bool>(number)}};
  if (dtype == DType::kF32) return {dtype, double{number_in<float>(number)}};
  if (dtype == DType::kF64) return {dtype, number_in<double>(number)};
  return {dtype, wrapped(number_in<int64_t>(number), dtype)};
}

/// The tensor that decides the dtype of an op on `a` and `b`.
const Tensor& leader(const Operand& a, const Operand& b) {
  const Tensor* x = tensor_in(a) ? tensor_in(a) : tensor_in(b);
  expect(x && *x, "an elementwise op needs a tensor");
  return *x;
}

/// Both operands as tensors of one type, whose shape also covers `shape`.
Tensors aligned(const Operand& a, const Operand& b, const Shape& shape = {}) {
  const Tensor& first = leader(a, b);
  const Tensor& second = leader(b, a);
  expect(first.dtype() == second.dtype(), "operands differ in dtype");
  const Type type{first.dtype(),
                  broadcast_shapes(shape, broadcast_shapes(first.shape(), second.shape()))};
  return {full(first.builder(), type, a), full(first.builder(), type, b)};
}

/// Whether quotients and roots of its dtype may be 2 ulp off. Those of float64 never are.
bool is_approximate(const Tensor& x) {
  return x.dtype() == DType::kF32 && x.builder().platform == Platform::kCuda;
}

/// As a float64. LLVM would narrow an op on widened operands whose result is narrowed.
Tensor widened(const Tensor& x) { return settled(convert(x, DType::kF64)); }

bool on_bool(const Operand& a, const Operand& b) { return leader(a, b).dtype() == DType::kBool; }

Tensor compare(const char* direction, const Operand& a, const Operand& b) {
  const Tensors operands = aligned(a, b);
  Attributes attributes{{"comparison_direction", Enum{"comparison_direction", direction}}};
  // Unless told, StableHLO folds a comparison of integer constants as if they were unsigned.
  if (is_signed_integer(operands[0].dtype())) {
    attributes.push_back({"compare_type", Enum{"comparison_type", "SIGNED"}});
  }
  return operands[0].builder().emit("stablehlo.compare", operands,
                                    {{DType::kBool, operands[0].shape()}}, attributes)[0];
}

}  // namespace

Tensor full(Builder& builder, const Type& type, const Operand& value) {
  const Tensor* x = tensor_in(value);
  return broadcast_to(x ? convert(*x, type.dtype) : scalar(builder, type.dtype, value), type.shape);
}

Tensor full_like(const Tensor& x, const Operand& value) {
  return full(x.builder(), x.type(), value);
}

Tensor scalar(Builder& builder, DType dtype, const Operand& value) {
  if (const Tensor* x = tensor_in(value)) return reshape(convert(*x, dtype), {});
  if (const DType plain = math_type(part_type(dtype)); plain != dtype)
    return convert(scalar(builder, plain, value), dtype);
  return builder.emit("stablehlo.constant", {}, {{dtype, {}}},
                      {{"value", literal(dtype, value)}})[0];
}

Tensor lowest(Builder& builder, DType dtype) {
  if (is_float(dtype)) return scalar(builder, dtype, -kInfinity);
  if (!is_signed_integer(dtype)) return scalar(builder, dtype, 0);
  return scalar(builder, dtype, uint64_t{1} << (8 * byte_size(dtype) - 1));
}

Tensor highest(Builder& builder, DType dtype) {
  if (is_float(dtype)) return scalar(builder, dtype, kInfinity);
  if (!is_signed_integer(dtype)) return scalar(builder, dtype, -1);
  return scalar(builder, dtype, (uint64_t{1} << (8 * byte_size(dtype) - 1)) - 1);
}

Tensor iota(Builder& builder, const Type& type, int64_t dim) {
  expect(dim >= 0 && dim < std::ssize(type.shape), "iota's dimension is out of range");
  if (type.dtype == DType::kBool) return ne(iota(builder, {DType::kI64, type.shape}, dim), 0);
  return builder.emit("stablehlo.iota", {}, {type}, {{"iota_dimension", dim}})[0];
}

Tensor convert(const Tensor& x, DType dtype) {
  expect(bool(x), "an operand is missing");
  if (x.dtype() == dtype) return x;
  if (dtype == DType::kBool) return ne(x, 0);
  if (is_complex(dtype)) {
    const DType part = part_type(dtype);
    return complex(convert(real_part(x), part), convert(imaginary_part(x), part));
  }
  if (is_complex(x.dtype())) return convert(real_part(x), dtype);
  // XLA saturates a float that a narrow integer cannot hold, where PyTorch wraps it around.
  const bool wraps = is_float(x.dtype()) && is_integer(dtype) && byte_size(dtype) < 4;
  const Tensor source = wraps ? convert(x, DType::kI64) : x;
  const Tensor y = x.builder().emit("stablehlo.convert", {source}, {{dtype, x.shape()}})[0];
  // XLA would turn a product with it into a selection, which hides a NaN.
  return x.dtype() == DType::kBool ? settled(y) : y;
}

Tensor bitcast(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  // A bool is one bit to StableHLO, and one byte to PyTorch.
  if (x.dtype() == DType::kBool) return bitcast(convert(x, DType::kU8), dtype);
  if (dtype == DType::kBool) return convert(bitcast(x, DType::kU8), dtype);
  const int64_t from = byte_size(x.dtype());
  const int64_t to = byte_size(dtype);
  if (from == to && is_integer(x.dtype()) && is_integer(dtype)) return convert(x, dtype);
  Shape shape = x.shape();
  if (to < from) shape.push_back(from / to);
  if (to > from) {
    expect(!shape.empty() && shape.back() == to / from, "a bitcast's last dimension is wrong");
    shape.pop_back();
  }
  return x.builder().emit("stablehlo.bitcast_convert", {x}, {{dtype, shape}})[0];
}

Tensor barrier(const Tensor& x) { return unary("stablehlo.optimization_barrier", x); }

Tensor stored(const Tensor& x) { return x.builder().is_for_accelerator() ? x : barrier(x); }

Tensor hidden_zero(Builder& builder, DType dtype) {
  if (!builder.platform || !is_float(dtype)) return {};
  return builder.hidden_zero(dtype, [&] { return barrier(scalar(builder, dtype, -0.0)); });
}

Tensor settled(const Tensor& x) {
  const Tensor zero = hidden_zero(x.builder(), x.dtype());
  return zero ? x + zero : x;
}

Tensor complex(const Tensor& real, const Operand& imaginary) {
  const Tensors parts = aligned(real, imaginary);
  return real.builder().emit("stablehlo.complex", parts,
                             {{complex_type(real.dtype()), parts[0].shape()}})[0];
}

Tensor real_part(const Tensor& x) {
  if (!is_complex(x.dtype())) return x;
  return x.builder().emit("stablehlo.real", {x}, {{part_type(x.dtype()), x.shape()}})[0];
}

Tensor imaginary_part(const Tensor& x) {
  if (!is_complex(x.dtype())) return full_like(x, 0);
  return x.builder().emit("stablehlo.imag", {x}, {{part_type(x.dtype()), x.shape()}})[0];
}

Tensor conjugate(const Tensor& x) {
  return is_complex(x.dtype()) ? complex(real_part(x), -imaginary_part(x)) : x;
}

Tensor unary(Opcode op, const Tensor& x) {
  expect(bool(x), "an operand is missing");
  return x.builder().emit(op, {x}, {x.type()})[0];
}

Tensor binary(Opcode op, const Operand& a, const Operand& b) {
  const Tensors operands = aligned(a, b);
  return operands[0].builder().emit(op, operands, {operands[0].type()})[0];
}

Tensor operator+(const Operand& a, const Operand& b) {
  return on_bool(a, b) ? a | b : binary("stablehlo.add", a, b);
}
Tensor operator-(const Operand& a, const Operand& b) {
  return on_bool(a, b) ? a ^ b : binary("stablehlo.subtract", a, b);
}
Tensor operator*(const Operand& a, const Operand& b) {
  return on_bool(a, b) ? a & b : binary("stablehlo.multiply", a, b);
}
Tensor operator/(const Operand& a, const Operand& b) { return binary("stablehlo.divide", a, b); }

Tensor multiply_add(const Tensor& a, const Tensor& b, const Tensor& c) {
  if (!a.builder().is_for_loop || !is_float(a.dtype())) return c + a * b;
  const Tensors factors = aligned(a, b, c.shape());
  const Type& type = factors[0].type();
  return a.builder().emit("loop.multiply_add",
                          {factors[0], factors[1], broadcast_to(c, type.shape)}, {type})[0];
}

Tensor quotient(const Tensor& a, const Tensor& b) {
  if (is_approximate(a)) return convert(quotient(widened(a), convert(b, DType::kF64)), a.dtype());
  // XLA multiplies by the reciprocal of a divisor that it knows to be constant or broadcast.
  return !a.builder().is_for_loop && is_float(a.dtype()) ? a / select(is_nan(a), a, b) : a / b;
}

Tensor operator%(const Operand& a, const Operand& b) { return binary("stablehlo.remainder", a, b); }
Tensor operator&(const Operand& a, const Operand& b) { return binary("stablehlo.and", a, b); }
Tensor operator|(const Operand& a, const Operand& b) { return binary("stablehlo.or", a, b); }
Tensor operator^(const Operand& a, const Operand& b) { return binary("stablehlo.xor", a, b); }
Tensor operator<<(const Operand& a, const Operand& b) {
  return binary("stablehlo.shift_left", a, b);
}
Tensor operator>>(const Operand& a, const Operand& b) {
  if (is_signed_integer(leader(a, b).dtype()))
    return binary("stablehlo.shift_right_arithmetic", a, b);
  return binary("stablehlo.shift_right_logical", a, b);
}
Tensor operator-(const Tensor& x) { return unary("stablehlo.negate", x); }
Tensor operator~(const Tensor& x) { return unary("stablehlo.not", x); }

Tensor eq(const Operand& a, const Operand& b) { return compare("EQ", a, b); }
Tensor ne(const Operand& a, const Operand& b) { return compare("NE", a, b); }
Tensor operator<(const Operand& a, const Operand& b) { return compare("LT", a, b); }
Tensor operator<=(const Operand& a, const Operand& b) { return compare("LE", a, b); }
Tensor operator>(const Operand& a, const Operand& b) { return compare("GT", a, b); }
Tensor operator>=(const Operand& a, const Operand& b) { return compare("GE", a, b); }
Tensor is_nan(const Tensor& x) { return ne(x, x); }

Tensor select(const Tensor& condition, const Operand& yes, const Operand& no) {
  expect(condition && condition.dtype() == DType::kBool, "a condition must be bool");
  const Tensors values = aligned(yes, no, condition.shape());
  const Type& type = values[0].type();
  return condition.builder().emit(
      "stablehlo.select", {broadcast_to(condition, type.shape), values[0], values[1]}, {type})[0];
}

Tensor maximum(const Operand& a, const Operand& b) {
  return on_bool(a, b) ? a | b : binary("stablehlo.maximum", a, b);
}
Tensor minimum(const Operand& a, const Operand& b) {
  return on_bool(a, b) ? a & b : binary("stablehlo.minimum", a, b);
}
Tensor clamp(const Tensor& x, const Operand& low, const Operand& high) {
  return minimum(maximum(x, low), high);
}
Tensor pow(const Operand& a, const Operand& b) { return binary("stablehlo.power", a, b); }

Tensor abs(const Tensor& x) {
  if (is_complex(x.dtype())) return hypot(real_part(x), imaginary_part(x));
  return is_float(x.dtype()) || is_signed_integer(x.dtype()) ? unary("stablehlo.abs", x) : x;
}
Tensor hypot(const Tensor& a, const Tensor& b) {
  const Tensor large = maximum(abs(a), abs(b));
  const Tensor ratio = select(eq(large, 0), 0, minimum(abs(a), abs(b)) / large);
  return select(eq(abs(a), kInfinity) | eq(abs(b), kInfinity), kInfinity,
                large * sqrt(1 + ratio * ratio));
}
Tensor floor(const Tensor& x) { return is_float(x.dtype()) ? unary("stablehlo.floor", x) : x; }
Tensor ceil(const Tensor& x) { return is_float(x.dtype()) ? unary("stablehlo.ceil", x) : x; }
Tensor exp(const Tensor& x) { return unary("stablehlo.exponential", x); }
Tensor expm1(const Tensor& x) { return unary("stablehlo.exponential_minus_one", x); }
Tensor log(const Tensor& x) { return unary("stablehlo.log", x); }
Tensor log1p(const Tensor& x) { return unary("stablehlo.log_plus_one", x); }
Tensor sqrt(const Tensor& x) { return unary("stablehlo.sqrt", x); }
Tensor exact_sqrt(const Tensor& x) {
  return is_approximate(x) ? convert(sqrt(widened(x)), x.dtype()) : sqrt(x);
}
Tensor rsqrt(const Tensor& x) { return unary("stablehlo.rsqrt", x); }
Tensor tanh(const Tensor& x) { return unary("stablehlo.tanh", x); }
Tensor sin(const Tensor& x) { return unary("stablehlo.sine", x); }
Tensor cos(const Tensor& x) { return unary("stablehlo.cosine", x); }

Tensor erf(const Tensor& x) {
  Tensor y = unary("chlo.erf", x);
  if (!x.builder().platform || x.dtype() == DType::kF64) return y;
  // XLA's stops short of 1, and `gelu` would multiply the gap by any large number.
  constexpr double kRoundsToOne = 3.92;
  return select(x >= kRoundsToOne, 1, select(x <= -kRoundsToOne, -1, y));
}

}  // namespace lazuli::ir
