#include "kernels/loop/library.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "support/error.h"
#include "support/torch_symbol.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// `Unit` is what the function takes: a vector, or one element.
template <class T, class Unit, bool kIsBinary>
void call(const Operation& operation, const Operands& in) {
  constexpr int64_t kStep = std::is_same_v<Unit, T> ? 1 : kLanesOf<T>;
  for (int64_t i = 0; i < in.count || i < kChunk; i += kStep) {
    Unit x, y;
    std::memcpy(&x, in.a.as<T>() + (in.a.step == 0 ? 0 : i), sizeof x);
    if constexpr (kIsBinary) {
      std::memcpy(&y, in.b.as<T>() + (in.b.step == 0 ? 0 : i), sizeof y);
      x = reinterpret_cast<Unit (*)(Unit, Unit)>(operation.library_function)(x, y);
    } else {
      x = reinterpret_cast<Unit (*)(Unit)>(operation.library_function)(x);
    }
    std::memcpy(static_cast<T*>(in.out) + i, &x, sizeof x);
  }
}

template <class T>
std::map<Primitive, Operation> find_operations() {
  std::map<Primitive, Operation> operations;
  const auto add = [&]<class... Parameters>(Primitive primitive, const char* name,
                                            const char* accuracy, T (*plain)(Parameters...)) {
    constexpr bool kIsBinary = sizeof...(Parameters) == 2;
    auto* const wide = torch_symbol<void()>(
        concat("Sleef_", name, sizeof(T) == 4 ? 'f' : 'd', kLanesOf<T>, accuracy).c_str());
    operations[primitive] =
        wide != nullptr ? Operation{call<T, Vector<T>, kIsBinary>, wide}
                        : Operation{call<T, T, kIsBinary>, reinterpret_cast<void (*)()>(plain)};
  };
#define UNARY_FUNCTION(primitive, name, accuracy) \
  add(Primitive::primitive, #name, accuracy, +[](T x) { return std::name(x); })
#define BINARY_FUNCTION(primitive, name, accuracy) \
  add(Primitive::primitive, #name, accuracy, +[](T x, T y) { return std::name(x, y); })
  UNARY_FUNCTION(kExp, exp, "_u10");
  UNARY_FUNCTION(kExpm1, expm1, "_u10");
  UNARY_FUNCTION(kLog, log, "_u10");
  UNARY_FUNCTION(kLog1p, log1p, "_u10");
  UNARY_FUNCTION(kTanh, tanh, "_u10");
  UNARY_FUNCTION(kErf, erf, "_u10");
  UNARY_FUNCTION(kErfc, erfc, "_u15");
  UNARY_FUNCTION(kSin, sin, "_u35");
  UNARY_FUNCTION(kCos, cos, "_u35");
  UNARY_FUNCTION(kTan, tan, "_u10");
  UNARY_FUNCTION(kAsin, asin, "_u10");
  UNARY_FUNCTION(kAcos, acos, "_u10");
  UNARY_FUNCTION(kAtan, atan, "_u10");
  BINARY_FUNCTION(kAtan2, atan2, "_u10");
  BINARY_FUNCTION(kPower, pow, "_u10");
  BINARY_FUNCTION(kRemainder, fmod, "");
  return operations;
}

}  // namespace

Operation library_operation(Primitive primitive, DType dtype) {
  static const auto kOfFloats = find_operations<float>();
  static const auto kOfDoubles = find_operations<double>();
  return (dtype == DType::kF32 ? kOfFloats : kOfDoubles).at(primitive);
}

}  // namespace lazuli::kernels::LAZULI_ISA
