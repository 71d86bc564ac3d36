#pragma once

#include <pjrt_c_api.h>

#include <memory>
#include <string>
#include <utility>

/// Calls `PJRT_<function>` with the given argument fields, raises its error, and evaluates to the
/// argument struct, which holds the results.
#define PJRT_CALL(api, function, ...) \
  ::lazuli::pjrt::call(               \
      api, (api)->PJRT_##function,    \
      PJRT_##function##_Args{.struct_size = PJRT_##function##_Args_STRUCT_SIZE, __VA_ARGS__})

/// The raw C API. Only this folder includes it.
namespace lazuli::pjrt {

/// Opens a plugin for good, and checks that it speaks our version of the API.
const PJRT_Api* load_plugin(const std::string& path);

/// Frees the error and throws its message.
[[noreturn]] void raise(const PJRT_Api* api, PJRT_Error* error);

template <class Args>
Args call(const PJRT_Api* api, PJRT_Error* (*function)(Args*), Args args) {
  if (PJRT_Error* error = function(&args)) raise(api, error);
  return args;
}

struct Destroy {
  const PJRT_Api* api = nullptr;

  void operator()(PJRT_Buffer* buffer) const noexcept;
  void operator()(PJRT_Client* client) const noexcept;
  void operator()(PJRT_Event* event) const noexcept;
  void operator()(PJRT_Executable* executable) const noexcept;
  void operator()(PJRT_LoadedExecutable* executable) const noexcept;
};

template <class T>
using Owned = std::unique_ptr<T, Destroy>;

template <class T>
Owned<T> own(const PJRT_Api* api, T* object) {
  return Owned<T>(object, Destroy{api});
}

/// Where programs run.
struct Device {
  const PJRT_Api* api = nullptr;
  PJRT_Client* client = nullptr;
  PJRT_Device* handle = nullptr;
};

}  // namespace lazuli::pjrt
