#include "run/threads.h"

#include <ATen/Parallel.h>

#include "support/parallel.h"

namespace lazuli::run {

void set_kernel_threads(int count) {
  static const auto kSetOpenMp =
      reinterpret_cast<void (*)(int)>(find_in_torch("omp_set_num_threads"));
  static const auto kSetMkl =
      reinterpret_cast<int (*)(int)>(find_in_torch("MKL_Set_Num_Threads_Local"));
  if (at::get_num_threads() == count) return;
  release_workers();
  if (kSetOpenMp != nullptr) kSetOpenMp(count);
  if (kSetMkl != nullptr) kSetMkl(count);
}

void dismiss_kernel_threads() {
  constexpr int kSoftPause = 1;
  static const auto kPause =
      reinterpret_cast<int (*)(int)>(find_in_torch("omp_pause_resource_all"));
  if (kPause != nullptr) kPause(kSoftPause);
}

}  // namespace lazuli::run
