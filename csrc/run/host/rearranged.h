#pragma once

#include <c10/core/Storage.h>

#include <memory>
#include <optional>

#include "kernels/kernels.h"

namespace lazuli::run {

/// A value's contents in host memory, in an order of Lazuli's own. Its handle is a `c10::Storage`
/// that has no data, and from which `to_host` gives the usual order.
class Rearranged {
 public:
  virtual ~Rearranged() = default;
  virtual c10::Storage plain() const = 0;
};

/// One that a kernel can read through other strides.
class Spread : public Rearranged {
 public:
  /// The same elements in `memory()`, for a view from the first. Nothing if strides cannot say so.
  virtual std::optional<Layout> find(Layout view) const = 0;
  virtual const c10::Storage& memory() const = 0;
};

c10::Storage hold(std::unique_ptr<Rearranged> contents, int64_t bytes);

/// Null for any other memory.
const Rearranged* rearranged_of(const c10::Storage& memory);

template <class Kind>
const Kind* held_as(const c10::Storage& memory) {
  return dynamic_cast<const Kind*>(rearranged_of(memory));
}

/// On all threads.
void run_copy(const kernels::Copy& copy, const void* from, void* to);

}  // namespace lazuli::run
