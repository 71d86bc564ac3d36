#pragma once

#include <optional>

#include "graph/precision.h"

namespace lazuli::record {

/// The precision of the float32 products that are recorded from now on. It matters only in device
/// memory.
Precision product_precision();
/// While none is chosen, what torch would do for CUDA's products counts.
void choose_product_precision(std::optional<Precision> precision);

}  // namespace lazuli::record
