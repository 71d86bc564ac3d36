#include "pjrt/api.h"

#include <dlfcn.h>

#include "pjrt/error.h"
#include "support/error.h"

namespace lazuli::pjrt {
namespace {

/// The first with every callback and function that we need.
constexpr int kOldestMinorVersion = 61;

constexpr auto kTypes = std::to_array<std::pair<DType, PJRT_Buffer_Type>>({
    {DType::kF32, PJRT_Buffer_Type_F32},
    {DType::kI64, PJRT_Buffer_Type_S64},
    {DType::kBool, PJRT_Buffer_Type_PRED},
    {DType::kBF16, PJRT_Buffer_Type_BF16},
    {DType::kF16, PJRT_Buffer_Type_F16},
    {DType::kF64, PJRT_Buffer_Type_F64},
    {DType::kI8, PJRT_Buffer_Type_S8},
    {DType::kI16, PJRT_Buffer_Type_S16},
    {DType::kI32, PJRT_Buffer_Type_S32},
    {DType::kU8, PJRT_Buffer_Type_U8},
    {DType::kU16, PJRT_Buffer_Type_U16},
    {DType::kU32, PJRT_Buffer_Type_U32},
    {DType::kU64, PJRT_Buffer_Type_U64},
});

/// The arguments of every `PJRT_*_Destroy` are the usual two fields and the object.
template <class Args, class T>
void destroy(const PJRT_Api* api, PJRT_Error* (*function)(Args*), T* object) {
  Args args{sizeof(Args), nullptr, object};
  discard(api, function(&args));
}

}  // namespace

const PJRT_Api* load_plugin(const std::string& path) {
  void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (!library) fail("Cannot load the PJRT plugin ", path, " (", dlerror(), ").");

  const auto get_api = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"));
  const PJRT_Api* api = get_api ? get_api() : nullptr;
  if (!api) fail(path, " is not a PJRT plugin: it gives no API through GetPjrtApi.");

  const PJRT_Api_Version& version = api->pjrt_api_version;
  if (version.major_version != PJRT_API_MAJOR || version.minor_version < kOldestMinorVersion) {
    fail("The PJRT plugin ", path, " has API version ", version.major_version, ".",
         version.minor_version, ", and Lazuli needs ", PJRT_API_MAJOR, ".", kOldestMinorVersion,
         " or a later ", PJRT_API_MAJOR, ".x.");
  }
  if (api->struct_size <= offsetof(PJRT_Api, PJRT_Buffer_OpaqueDeviceMemoryDataPointer)) {
    fail("The PJRT plugin ", path, " has fewer functions than its API version promises.");
  }
  PJRT_CALL(api, Plugin_Initialize);
  return api;
}

void discard(const PJRT_Api* api, PJRT_Error* error) {
  if (!error) return;
  PJRT_Error_Destroy_Args args{.struct_size = PJRT_Error_Destroy_Args_STRUCT_SIZE, .error = error};
  api->PJRT_Error_Destroy(&args);
}

Error take_error(const PJRT_Api* api, PJRT_Error* error) {
  PJRT_Error_Message_Args text{.struct_size = PJRT_Error_Message_Args_STRUCT_SIZE, .error = error};
  api->PJRT_Error_Message(&text);
  PJRT_Error_GetCode_Args code{.struct_size = PJRT_Error_GetCode_Args_STRUCT_SIZE, .error = error};
  discard(api, api->PJRT_Error_GetCode(&code));
  const std::string message = "XLA: " + std::string(text.message, text.message_size);
  discard(api, error);
  return Error(message, code.code == PJRT_Error_Code_RESOURCE_EXHAUSTED);
}

void raise_missing(const PJRT_Api* api, const char* function) {
  throw Error(concat("The PJRT plugin, of API version ", api->pjrt_api_version.major_version, ".",
                     api->pjrt_api_version.minor_version, ", has no PJRT_", function, "."));
}

void await(const PJRT_Api* api, PJRT_Event* event) {
  const Owned<PJRT_Event> owned = own(api, event);
  PJRT_CALL(api, Event_Await, .event = event);
}

PJRT_Buffer_Type buffer_type(DType dtype) {
  for (const auto& [ours, theirs] : kTypes) {
    if (ours == dtype) return theirs;
  }
  fail("XLA cannot take an argument of scalar type ", static_cast<int>(dtype), ".");
}

DType dtype_of(PJRT_Buffer_Type type) {
  for (const auto& [ours, theirs] : kTypes) {
    if (theirs == type) return ours;
  }
  fail("A result has PJRT's element type ", static_cast<int>(type), ", which is not supported.");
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
void Destroy::operator()(PJRT_TopologyDescription* topology) const noexcept {
  destroy(api, api->PJRT_TopologyDescription_Destroy, topology);
}

}  // namespace lazuli::pjrt
