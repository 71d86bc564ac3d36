#include "run/host/repeated.h"

#include "run/host/memory.h"
#include "support/metrics.h"

namespace lazuli::run {
namespace {

/// The bytes from `first` on. It shares the memory, and keeps it alive.
c10::Storage tail_of(const c10::Storage& memory, size_t first) {
  const auto release = [](void* owner) { delete static_cast<c10::Storage*>(owner); };
  return {c10::Storage::use_byte_size_t{}, memory.nbytes() - first,
          c10::DataPtr(static_cast<char*>(memory.mutable_data()) + first, new c10::Storage(memory),
                       release, c10::kCPU)};
}

}  // namespace

Repeated::Repeated(kernels::Copy copy, const c10::Storage& memory, int64_t offset)
    : copy_(std::move(copy)), memory_(tail_of(memory, offset * copy_.from.item_size)) {
  static metrics::Counter& shared = metrics::counter("HeadsShared");
  ++shared;
}

bool Repeated::suits(const kernels::Copy& copy) {
  const auto& [from, to] = copy;
  return from.rank() == 5 && from.strides[2] == 0 && from.sizes == to.sizes && to.numel() > 0 &&
         from.dtype == to.dtype && math_type(to.dtype) == DType::kF32 && !from.negative &&
         to.is_contiguous();
}

std::optional<Layout> Repeated::find(Layout view) const {
  Layout heads = copy_.from;
  if (view.dtype != heads.dtype || !view.is_contiguous() || view.negative ||
      view.sizes !=
          Shape{heads.size(0), heads.size(1) * heads.size(2), heads.size(3), heads.size(4)}) {
    return std::nullopt;
  }
  heads.sizes.erase(heads.sizes.begin() + 2);
  heads.strides.erase(heads.strides.begin() + 2);
  return heads;
}

c10::Storage Repeated::plain() const {
  static metrics::Counter& repeated = metrics::counter("HeadsRepeated");
  ++repeated;
  c10::Storage copy = allocate(copy_.to.bytes());
  run_copy(copy_, memory_.data(), copy.mutable_data());
  return copy;
}

}  // namespace lazuli::run
