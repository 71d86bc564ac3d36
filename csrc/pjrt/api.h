#pragma once

#include <pjrt_c_api.h>

#include <array>
#include <atomic>
#include <cstring>
#include <memory>
#include <string>
#include <utility>

#include "graph/type.h"
#include "pjrt/error.h"

/// Calls `PJRT_<function>` with the given argument fields, raises its error, and evaluates to the
/// argument struct, which holds the results.
#define PJRT_CALL(api, function, ...)             \
  ::lazuli::pjrt::call(                           \
      api, &PJRT_Api::PJRT_##function, #function, \
      PJRT_##function##_Args{.struct_size = PJRT_##function##_Args_STRUCT_SIZE, __VA_ARGS__})

/// The raw C API. Only this folder includes it.
namespace lazuli::pjrt {

/// Opens a plugin for good, and checks that it speaks a version of the API that we can.
const PJRT_Api* load_plugin(const std::string& path);

void discard(const PJRT_Api* api, PJRT_Error* error);
/// Frees the error, and gives it as an exception.
Error take_error(const PJRT_Api* api, PJRT_Error* error);
[[noreturn]] void raise_missing(const PJRT_Api* api, const char* function);

/// A struct of the API, as long as this plugin may expect it. Later versions only append fields,
/// for which zero means what an earlier version did.
template <class Struct>
struct Extended {
  Extended(const PJRT_Api* api, const Struct& known) {
    std::memset(static_cast<void*>(this), 0, sizeof(*this));
    std::memcpy(&fields, &known, known.struct_size);
    if (api->pjrt_api_version.minor_version > PJRT_API_MINOR) fields.struct_size = sizeof(*this);
  }

  Struct fields;
  std::array<std::byte, 128> room;
};

template <class Args>
Args call(const PJRT_Api* api, PJRT_Error* (*PJRT_Api::*function)(Args*), const char* name,
          const Args& args) {
  // An earlier version's table of functions is shorter.
  const auto* entry = reinterpret_cast<const char*>(&(api->*function));
  if (entry >= reinterpret_cast<const char*>(api) + api->struct_size || !(api->*function)) {
    raise_missing(api, name);
  }
  Extended<Args> extended(api, args);
  if (PJRT_Error* error = (api->*function)(&extended.fields)) throw take_error(api, error);
  return extended.fields;
}

struct Destroy {
  const PJRT_Api* api = nullptr;

  void operator()(PJRT_Buffer* buffer) const noexcept;
  void operator()(PJRT_Client* client) const noexcept;
  void operator()(PJRT_Event* event) const noexcept;
  void operator()(PJRT_Executable* executable) const noexcept;
  void operator()(PJRT_LoadedExecutable* executable) const noexcept;
  void operator()(PJRT_TopologyDescription* topology) const noexcept;
};

template <class T>
using Owned = std::unique_ptr<T, Destroy>;

template <class T>
Owned<T> own(const PJRT_Api* api, T* object) {
  return Owned<T>(object, Destroy{api});
}

/// Waits for an event, raises its error, and destroys it.
void await(const PJRT_Api* api, PJRT_Event* event);

PJRT_Buffer_Type buffer_type(DType dtype);
DType dtype_of(PJRT_Buffer_Type type);

/// One that this process can address. One of a topology has only a description.
struct Device {
  const PJRT_Api* api = nullptr;
  PJRT_Client* client = nullptr;
  PJRT_Device* handle = nullptr;
  PJRT_DeviceDescription* description = nullptr;
  /// The bytes of the `Buffer`s on it, for a plugin that keeps no statistics.
  std::atomic<int64_t> used = 0, peak = 0;
  /// The plugin's own peak cannot be reset. This is what it was when that was last asked for.
  std::atomic<int64_t> outdated_peak = -1;
};

}  // namespace lazuli::pjrt
