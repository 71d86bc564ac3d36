#include "run/host/rearranged.h"

#include <array>

namespace lazuli::run {
namespace {

void delete_rearranged(void* contents) { delete static_cast<Rearranged*>(contents); }

}  // namespace

c10::Storage hold(std::unique_ptr<Rearranged> contents, int64_t bytes) {
  return {c10::Storage::use_byte_size_t{}, static_cast<size_t>(bytes),
          c10::DataPtr(nullptr, contents.release(), &delete_rearranged, c10::kXLA)};
}

const Rearranged* rearranged_of(const c10::Storage& memory) {
  return memory ? memory.data_ptr().cast_context<Rearranged>(&delete_rearranged) : nullptr;
}

void run_copy(const kernels::Copy& copy, const void* from, void* to) {
  const std::array tensors{const_cast<void*>(from), to};
  kernels::prepare(copy, Machine::current())({tensors.data()});
}

}  // namespace lazuli::run
