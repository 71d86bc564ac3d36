#include "run/host/packed.h"

#include "run/host/memory.h"
#include "support/metrics.h"

namespace lazuli::run {

Packed::Packed(const kernels::Packing& packing, const c10::Storage& weights)
    : copy_{packing.from, packing.to},
      packed_(allocate(packing.to.bytes())),
      original_(packing.is_lossless() ? c10::Storage() : weights) {
  static metrics::Counter& packed = metrics::counter("WeightsPacked");
  run_copy(copy_, weights.data(), packed_.mutable_data());
  ++packed;
}

c10::Storage Packed::find(const c10::Storage& memory, const kernels::Copy& copy) {
  const auto* held = held_as<Packed>(memory);
  return held != nullptr && held->copy_ == copy ? held->packed_ : c10::Storage();
}

c10::Storage Packed::plain() const {
  static metrics::Counter& unpacked = metrics::counter("WeightsUnpacked");
  ++unpacked;
  if (original_) return original_;
  c10::Storage weights = allocate(copy_.from.bytes());
  run_copy({copy_.to, copy_.from}, packed_.data(), weights.mutable_data());
  return weights;
}

}  // namespace lazuli::run
