#include "run/host/memory.h"

#include <c10/core/CPUAllocator.h>

#include <cstring>
#include <mutex>
#include <utility>

#include "support/pool.h"
#include "support/settings.h"

namespace lazuli::run {
namespace {

[[noreturn]] void out_of_memory(size_t bytes) {
  TORCH_CHECK_WITH(OutOfMemoryError, false, "Device \"xla\" is out of memory: cannot allocate ",
                   bytes, " bytes on a machine that has ", pool::use().limit, ".");
}

thread_local bool pooled_thread = false;

/// Stands in for the CPU allocator, and is that allocator outside `PooledKernels`.
class RoutingAllocator final : public c10::Allocator {
 public:
  static RoutingAllocator& get() {
    static auto* allocator = new RoutingAllocator;
    return *allocator;
  }
  static c10::DataPtr from_pool(size_t bytes) {
    try {
      void* data = pool::take(bytes);
      return {data, data, &release, c10::kCPU};
    } catch (const std::bad_alloc&) {
      out_of_memory(bytes);
    }
  }

  c10::DataPtr allocate(size_t bytes) override {
    return pooled_thread && bytes > 0 ? from_pool(bytes) : stock_->allocate(bytes);
  }
  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void release(void* data) {
    if (!pool::give_back(data)) get().stock_->raw_deallocate(data);
  }

  c10::Allocator* stock_ = c10::GetCPUAllocator();
};

}  // namespace

c10::Storage allocate(int64_t bytes) {
  return {c10::Storage::use_byte_size_t{}, static_cast<size_t>(bytes),
          RoutingAllocator::from_pool(bytes), &RoutingAllocator::get(), /*resizable=*/true};
}

c10::Storage allocate_zeros(int64_t bytes) {
  c10::Storage memory = allocate(bytes);
  std::memset(memory.mutable_data(), 0, bytes);
  return memory;
}

void check_can_allocate(int64_t bytes) {
  static const int64_t limit = pool::use().limit;
  if (bytes > limit && !settings().on_accelerator()) out_of_memory(bytes);
}

PooledKernels::PooledKernels() : was_pooled_(std::exchange(pooled_thread, true)) {
  static std::once_flag installed;
  std::call_once(installed, [] { c10::SetCPUAllocator(&RoutingAllocator::get()); });
}

PooledKernels::~PooledKernels() { pooled_thread = was_pooled_; }

}  // namespace lazuli::run
