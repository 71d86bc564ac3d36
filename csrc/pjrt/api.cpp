#include "pjrt/api.h"

#include <dlfcn.h>

#include "support/error.h"

namespace lazuli::pjrt {
namespace {

constexpr const char* kAdvice =
    " Reinstall the plugin (pip install --force-reinstall xla-cpu-pjrt), or set PJRT_LIBRARY_PATH "
    "to a working one.";

void discard(const PJRT_Api* api, PJRT_Error* error) {
  if (!error) return;
  PJRT_Error_Destroy_Args args{.struct_size = PJRT_Error_Destroy_Args_STRUCT_SIZE, .error = error};
  api->PJRT_Error_Destroy(&args);
}

/// The arguments of every `PJRT_*_Destroy` are the usual two fields and the object.
template <class Args, class T>
void destroy(const PJRT_Api* api, PJRT_Error* (*function)(Args*), T* object) {
  Args args{sizeof(Args), nullptr, object};
  discard(api, function(&args));
}

}  // namespace

const PJRT_Api* load_plugin(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (!library) fail("Cannot load the PJRT plugin ", path, " (", dlerror(), ").", kAdvice);

  const auto get_api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"));
  const PJRT_Api* api = get_api ? get_api() : nullptr;
  if (!api) fail(path, " is not a PJRT plugin: it gives no API through GetPjrtApi.", kAdvice);

  const PJRT_Api_Version& version = api->pjrt_api_version;
  if (version.major_version != PJRT_API_MAJOR || version.minor_version < PJRT_API_MINOR) {
    fail("The PJRT plugin ", path, " has API version ", version.major_version, ".",
         version.minor_version, ", and Lazuli needs ", PJRT_API_MAJOR, ".", PJRT_API_MINOR,
         " or a later ", PJRT_API_MAJOR, ".x.", kAdvice);
  }
  PJRT_CALL(api, Plugin_Initialize);
  return api;
}

void raise(const PJRT_Api* api, PJRT_Error* error) {
  PJRT_Error_Message_Args args{.struct_size = PJRT_Error_Message_Args_STRUCT_SIZE, .error = error};
  api->PJRT_Error_Message(&args);
  const std::string message(args.message, args.message_size);
  discard(api, error);
  fail("XLA: ", message);
}

void Destroy::operator()(PJRT_Buffer* buffer) const noexcept {
  destroy(api, api->PJRT_Buffer_Destroy, buffer);
}
void Destroy::operator()(PJRT_Client* client) const noexcept {
  destroy(api, api->PJRT_Client_Destroy, client);
}
void Destroy::operator()(PJRT_Event* event) const noexcept {
  destroy(api, api->PJRT_Event_Destroy, event);
}
void Destroy::operator()(PJRT_Executable* executable) const noexcept {
  destroy(api, api->PJRT_Executable_Destroy, executable);
}
void Destroy::operator()(PJRT_LoadedExecutable* executable) const noexcept {
  destroy(api, api->PJRT_LoadedExecutable_Destroy, executable);
}

}  // namespace lazuli::pjrt
