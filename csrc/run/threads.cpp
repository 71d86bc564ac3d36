#include "run/threads.h"

#include <ATen/Parallel.h>
#include <dlfcn.h>

namespace lazuli::run {
namespace {

using Setter = void (*)(int);

/// A function of a library that torch brings along; null in a build of torch without it.
Setter find_in_torch(const char* name) {
  Dl_info torch{};
  if (dladdr(reinterpret_cast<void*>(&at::get_num_threads), &torch) == 0) return nullptr;
  return reinterpret_cast<Setter>(dlsym(dlopen(torch.dli_fname, RTLD_NOW | RTLD_NOLOAD), name));
}

}  // namespace

void set_kernel_threads(int count) {
  static const Setter kSetters[] = {find_in_torch("omp_set_num_threads"),
                                    find_in_torch("MKL_Set_Num_Threads_Local")};
  if (at::get_num_threads() == count) return;
  for (const Setter set : kSetters) {
    if (set != nullptr) set(count);
  }
}

void dismiss_kernel_threads() {
  constexpr int kSoftPause = 1;
  static const Setter kPause = find_in_torch("omp_pause_resource_all");
  if (kPause != nullptr) kPause(kSoftPause);
}

}  // namespace lazuli::run
