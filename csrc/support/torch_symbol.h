#pragma once

#include <dlfcn.h>

namespace lazuli {

/// A function of torch's own libraries, or of one that they have loaded; null if there is none.
/// Linking to such a library instead could load a second copy of it.
template <class Function>
Function* torch_symbol(const char* name) {
  void* const torch = dlopen("libtorch_cpu.so", RTLD_NOW | RTLD_NOLOAD);
  return reinterpret_cast<Function*>(dlsym(torch != nullptr ? torch : RTLD_DEFAULT, name));
}

}  // namespace lazuli
