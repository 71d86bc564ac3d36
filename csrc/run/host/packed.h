#pragma once

#include "run/host/rearranged.h"

namespace lazuli::run {

/// Weights as a kernel wants them. A lossless copy takes the original's place, so that a model is
/// not held twice.
class Packed final : public Rearranged {
 public:
  Packed(const kernels::Packing& packing, const c10::Storage& weights);

  /// The copy, if `memory` holds this one.
  static c10::Storage find(const c10::Storage& memory, const kernels::Copy& copy);

  c10::Storage plain() const override;

 private:
  kernels::Copy copy_;
  c10::Storage packed_, original_;
};

}  // namespace lazuli::run
