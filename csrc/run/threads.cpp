#include "run/threads.h"

#include <ATen/Parallel.h>
#include <dlfcn.h>

#include <atomic>

namespace lazuli::run {
namespace {

/// A function of a library that torch brings along; null in a build of torch without it. Linking to
/// OpenMP instead could load a second copy, whose threads would compete with ATen's.
template <class Function>
Function* find_in_torch(const char* name) {
  Dl_info torch{};
  if (dladdr(reinterpret_cast<void*>(&at::get_num_threads), &torch) == 0) return nullptr;
  return reinterpret_cast<Function*>(dlsym(dlopen(torch.dli_fname, RTLD_NOW | RTLD_NOLOAD), name));
}

}  // namespace

void set_kernel_threads(int count) {
  static const auto kSetOpenMp = find_in_torch<void(int)>("omp_set_num_threads");
  static const auto kSetMkl = find_in_torch<int(int)>("MKL_Set_Num_Threads_Local");
  if (at::get_num_threads() == count) return;
  if (kSetOpenMp != nullptr) kSetOpenMp(count);
  if (kSetMkl != nullptr) kSetMkl(count);
}

void dismiss_kernel_threads() {
  constexpr int kSoftPause = 1;
  static const auto kPause = find_in_torch<int(int)>("omp_pause_resource_all");
  if (kPause != nullptr) kPause(kSoftPause);
}

void run_in_parallel(int64_t count, const std::function<void(int64_t)>& task) {
  static const auto kParallel =
      find_in_torch<void(void (*)(void*), void*, unsigned, unsigned)>("GOMP_parallel");
  std::atomic<int64_t> next = 0;
  auto work = [&] {
    for (int64_t i = next++; i < count; i = next++) task(i);
  };
  if (count < 2 || kParallel == nullptr || at::get_num_threads() == 1) return work();
  kParallel([](void* data) { (*static_cast<decltype(work)*>(data))(); }, &work, 0, 0);
}

}  // namespace lazuli::run
