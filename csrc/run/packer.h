#pragma once

#include <vector>

#include "kernels/kernels.h"
#include "run/host/job.h"

namespace lazuli::run {

/// Notes how a run reads its inputs, and then gives each the form that suits. Weights are packed
/// once runs in a row have wanted only that, so never those that are being trained.
class Packer {
 public:
  explicit Packer(size_t values) : readings_(values) {}

  /// `packing` is null for a reader that needs the usual order. It must outlive the run.
  void note(ValueId value, const kernels::Packing* packing) {
    Reading& reading = readings_[value];
    reading.is_plain |=
        packing == nullptr || (reading.packing != nullptr && *reading.packing != *packing);
    if (packing != nullptr) reading.packing = packing;
  }

  void settle(const Job& job) const;

 private:
  struct Reading {
    const kernels::Packing* packing = nullptr;
    bool is_plain = false;
  };

  std::vector<Reading> readings_;
};

}  // namespace lazuli::run
