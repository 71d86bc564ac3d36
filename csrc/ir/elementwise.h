#pragma once

#include <concepts>
#include <variant>

#include "ir/reshaping.h"

/// Constants and elementwise ops. Operands broadcast as in NumPy and must share one dtype.
namespace lazuli::ir {

/// A tensor, or a C++ number that takes the dtype of the tensor beside it.
struct Operand {
  // NOLINTBEGIN(google-explicit-constructor): the conversions are the point.
  Operand(Tensor tensor) : value(std::move(tensor)) {}
  Operand(double number) : value(number) {}
  template <std::integral T>
  Operand(T number) : value(static_cast<int64_t>(number)) {}
  // NOLINTEND(google-explicit-constructor)

  std::variant<Tensor, double, int64_t> value;
};

/// `value` (a number, exact for every int64, or a tensor to convert) broadcast to `type`.
Tensor full(Builder& builder, const Type& type, const Operand& value);
Tensor full_like(const Tensor& x, const Operand& value);
/// A 0-dim constant.
Tensor scalar(Builder& builder, DType dtype, const Operand& value);
/// The smallest and the largest value of a dtype, as 0-dim constants; infinite for floats.
Tensor lowest(Builder& builder, DType dtype);
Tensor highest(Builder& builder, DType dtype);
/// Each element's index along `dim`.
Tensor iota(Builder& builder, const Type& type, int64_t dim);

/// Emits nothing if `x` has that dtype already. To bool, it is `x != 0`, and to another real
/// type it drops an imaginary part.
Tensor convert(const Tensor& x, DType dtype);
/// Reinterprets bits. A narrower dtype adds a last dimension, and a wider one consumes it.
Tensor bitcast(const Tensor& x, DType dtype);
/// Keeps XLA from fusing the producer of `x` into its consumers.
Tensor barrier(const Tensor& x);
/// A barrier only for speed: XLA's CPU compiler would compute `x` again in each consumer.
Tensor stored(const Tensor& x);
/// A 0-dim -0 that XLA cannot see. No tensor unless it is a float and there is a compiler to fool.
Tensor hidden_zero(Builder& builder, DType dtype);
/// `x`, rounded and with its origin hidden from XLA, which would otherwise contract a product into
/// the next sum, or cancel an `exp` against a `log`. It still fuses.
Tensor settled(const Tensor& x);

Tensor complex(const Tensor& real, const Operand& imaginary);
/// These three also take a real tensor.
Tensor real_part(const Tensor& x);
Tensor imaginary_part(const Tensor& x);
Tensor conjugate(const Tensor& x);

/// Any op whose result has its operands' type, by its full name, such as `chlo.erf`.
Tensor unary(Opcode op, const Tensor& x);
Tensor binary(Opcode op, const Operand& a, const Operand& b);

Tensor operator+(const Operand& a, const Operand& b);  ///< On bool: or
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);  ///< On bool: and
Tensor operator/(const Operand& a, const Operand& b);  ///< On integers it truncates
/// `a * b + c`, where eager rounds only once. A loop does so too, and XLA does where it likes.
Tensor multiply_add(const Tensor& a, const Tensor& b, const Tensor& c);
/// A correctly rounded quotient of floats, even where `/` is only close to it.
Tensor quotient(const Tensor& a, const Tensor& b);
Tensor operator%(const Operand& a, const Operand& b);  ///< Has the sign of `a`
Tensor operator&(const Operand& a, const Operand& b);
Tensor operator|(const Operand& a, const Operand& b);
Tensor operator^(const Operand& a, const Operand& b);
Tensor operator<<(const Operand& a, const Operand& b);
Tensor operator>>(const Operand& a, const Operand& b);  ///< Arithmetic if signed, else logical
Tensor operator-(const Tensor& x);
Tensor operator~(const Tensor& x);  ///< Logical on bool, else bitwise

Tensor eq(const Operand& a, const Operand& b);
Tensor ne(const Operand& a, const Operand& b);
Tensor operator<(const Operand& a, const Operand& b);
Tensor operator<=(const Operand& a, const Operand& b);
Tensor operator>(const Operand& a, const Operand& b);
Tensor operator>=(const Operand& a, const Operand& b);
Tensor is_nan(const Tensor& x);

Tensor select(const Tensor& condition, const Operand& yes, const Operand& no);
Tensor maximum(const Operand& a, const Operand& b);  ///< NaN wins
Tensor minimum(const Operand& a, const Operand& b);  ///< NaN wins
Tensor clamp(const Tensor& x, const Operand& low, const Operand& high);
Tensor pow(const Operand& a, const Operand& b);

Tensor abs(const Tensor& x);  ///< Real, also for a complex tensor
Tensor hypot(const Tensor& a, const Tensor& b);
Tensor floor(const Tensor& x);
Tensor ceil(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor exact_sqrt(const Tensor& x);  ///< See `quotient`
Tensor rsqrt(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor erf(const Tensor& x);

}  // namespace lazuli::ir
