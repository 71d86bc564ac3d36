#pragma once

#include "kernels/loop/values.h"

namespace lazuli::kernels::LAZULI_ISA {

/// An elementary function of floats: SLEEF's, as ATen has it, or the C library's where torch does
/// not export that.
Operation library_operation(Primitive primitive, DType dtype);

}  // namespace lazuli::kernels::LAZULI_ISA
