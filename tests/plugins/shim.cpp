// A PJRT plugin for hardware called "shim". The CPU plugin at REAL_PLUGIN does its work, but it is
// as strict as an accelerator's: it takes the CUDA plugin's options and no others, meets its peers
// through the key-value callbacks, lends and borrows no memory, and checks the types of arguments.
// A device's attributes tell what the client was given.
//
// SHIM_VERSION=major.minor sets the API version that it reports, SHIM_FUNCTIONS the number of
// functions in its table, and SHIM_DEVICES the number of its devices. While SHIM_IS_FULL=1, it has
// no memory for an upload or for a program's results. SHIM_PLATFORM gives its hardware another
// name. The functions `shim_*` make its device and its compiler slow. Its profiler reports a kernel
// for each program, in the planes that CUDA's has; SHIM_PROFILER=1 makes it fail, and 2 babble.

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "pjrt_c_api.h"

#define ARGS(function, ...) \
  PJRT_##function##_Args { .struct_size = PJRT_##function##_Args_STRUCT_SIZE, __VA_ARGS__ }

namespace {

const PJRT_Api* real;
std::mutex mutex;

int variable(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  return text ? std::atoi(text) : otherwise;
}

// Errors. Ours are told from the real plugin's by their lowest bit.

struct Error {
  PJRT_Error_Code code;
  std::string message;
};

PJRT_Error* error(std::string message, PJRT_Error_Code code = PJRT_Error_Code_INVALID_ARGUMENT) {
  const auto* made = new Error{code, std::move(message)};
  return reinterpret_cast<PJRT_Error*>(reinterpret_cast<uintptr_t>(made) | 1);
}

const Error* ours(const PJRT_Error* error) {
  const auto bits = reinterpret_cast<uintptr_t>(error);
  return bits & 1 ? reinterpret_cast<const Error*>(bits - 1) : nullptr;
}

void serve_errors(PJRT_Api& api) {
  api.PJRT_Error_Destroy = [](PJRT_Error_Destroy_Args* args) {
    ours(args->error) ? delete ours(args->error) : real->PJRT_Error_Destroy(args);
  };
  api.PJRT_Error_Message = [](PJRT_Error_Message_Args* args) {
    if (!ours(args->error)) return real->PJRT_Error_Message(args);
    args->message = ours(args->error)->message.data();
    args->message_size = ours(args->error)->message.size();
  };
  api.PJRT_Error_GetCode = [](PJRT_Error_GetCode_Args* args) -> PJRT_Error* {
    if (!ours(args->error)) return real->PJRT_Error_GetCode(args);
    args->code = ours(args->error)->code;
    return nullptr;
  };
}

// The client.

auto& attributes = *new std::vector<PJRT_NamedValue>;

const char* keep(const void* bytes, size_t size) {
  return static_cast<const char*>(std::memcpy(std::malloc(size + 1), bytes, size));
}

PJRT_NamedValue named(std::string_view name, PJRT_NamedValue_Type type, size_t size) {
  PJRT_NamedValue value{PJRT_NamedValue_STRUCT_SIZE, nullptr, name.data(), name.size(), type};
  value.value_size = size;
  return value;
}

void show(PJRT_NamedValue value) {
  value.name = keep(value.name, value.name_size);
  if (value.type == PJRT_NamedValue_kString) {
    value.string_value = keep(value.string_value, value.value_size);
  } else if (value.type == PJRT_NamedValue_kInt64List) {
    const char* copy = keep(value.int64_array_value, value.value_size * sizeof(int64_t));
    value.int64_array_value = reinterpret_cast<const int64_t*>(copy);
  }
  attributes.push_back(value);
}

void show(std::string_view name, std::string_view text) {
  PJRT_NamedValue value = named(name, PJRT_NamedValue_kString, text.size());
  value.string_value = text.data();
  show(value);
}

PJRT_CallbackError callback_error = [](PJRT_Error_Code code, const char* text, size_t size) {
  return error({text, size}, code);
};

/// The value that a get or a try-get gives, or else the code of its error.
template <class Args>
std::string fetch(PJRT_Error* (*callback)(Args*), Args args, const std::string& key) {
  args.key = key.data();
  args.key_size = key.size();
  args.callback_error = &callback_error;
  if (const Error* failure = ours(callback(&args))) return "error " + std::to_string(failure->code);
  std::string value(args.value, args.value_size);
  args.value_deleter_callback(args.value);
  return value;
}

PJRT_Error* meet(const PJRT_Client_Create_Args& client, int64_t node, int64_t nodes) {
  if (!client.kv_put_callback || !client.kv_get_callback || !client.kv_try_get_callback) {
    return error("Several nodes need a key-value store.");
  }
  const auto get = [&](const std::string& key, int ms) {
    auto args = ARGS(KeyValueGetCallback, .timeout_in_ms = ms, .user_arg = client.kv_get_user_arg);
    return fetch(client.kv_get_callback, args, key);
  };
  const auto try_get = [&](const std::string& key) {
    auto args = ARGS(KeyValueTryGetCallback, .user_arg = client.kv_try_get_user_arg);
    return fetch(client.kv_try_get_callback, args, key);
  };
  const std::string key = "node/" + std::to_string(node);
  const std::string value = "from" + std::string(1, '\0') + std::to_string(node);
  auto put = ARGS(KeyValuePutCallback, .key = key.data(), .key_size = key.size(),
                  .value = value.data(), .value_size = value.size(),
                  .callback_error = &callback_error, .user_arg = client.kv_put_user_arg);
  if (PJRT_Error* failure = client.kv_put_callback(&put)) return failure;
  show("get of nothing", get("nothing", 50));
  show("try-get of nothing", try_get("nothing"));
  show("get", get("node/" + std::to_string((node + 1) % nodes), 120'000));
  show("try-get", try_get(key));
  return nullptr;
}

PJRT_Error* create_client(PJRT_Client_Create_Args* args) {
  const std::map<std::string, PJRT_NamedValue_Type> known = {
      {"allocator", PJRT_NamedValue_kString}, {"memory_fraction", PJRT_NamedValue_kFloat},
      {"node_id", PJRT_NamedValue_kInt64},    {"num_nodes", PJRT_NamedValue_kInt64},
      {"preallocate", PJRT_NamedValue_kBool}, {"visible_devices", PJRT_NamedValue_kInt64List}};
  std::map<std::string, int64_t> numbers;
  attributes.clear();
  for (size_t i = 0; i < args->num_options; ++i) {
    const PJRT_NamedValue& option = args->create_options[i];
    const std::string name(option.name, option.name_size);
    if (!known.contains(name)) return error("Unexpected option " + name);
    if (known.at(name) != option.type) return error("Unexpected type for " + name);
    if (option.type == PJRT_NamedValue_kInt64) numbers[name] = option.int64_value;
    show(option);
  }
  if (numbers["num_nodes"] > 1) {
    if (PJRT_Error* failure = meet(*args, numbers["node_id"], numbers["num_nodes"])) return failure;
  }
  PJRT_NamedValue count = named("cpu_device_count", PJRT_NamedValue_kInt64, 1);
  count.int64_value = std::max(variable("SHIM_DEVICES", 1), 1);
  auto forwarded = ARGS(Client_Create, .create_options = &count, .num_options = 1);
  PJRT_Error* failure = real->PJRT_Client_Create(&forwarded);
  args->client = forwarded.client;
  return failure;
}

void serve_client(PJRT_Api& api) {
  api.PJRT_Client_Create = create_client;
  api.PJRT_Client_PlatformName = [](PJRT_Client_PlatformName_Args* args) -> PJRT_Error* {
    args->platform_name = std::getenv("SHIM_PLATFORM") ? std::getenv("SHIM_PLATFORM") : "shim";
    args->platform_name_size = std::strlen(args->platform_name);
    return nullptr;
  };
  api.PJRT_Client_AddressableDevices = [](PJRT_Client_AddressableDevices_Args* args) {
    PJRT_Error* failure = real->PJRT_Client_AddressableDevices(args);
    if (variable("SHIM_DEVICES", 1) == 0) args->num_addressable_devices = 0;
    return failure;
  };
  api.PJRT_DeviceDescription_Attributes = [](auto* args) -> PJRT_Error* {
    args->attributes = attributes.data();
    args->num_attributes = attributes.size();
    return nullptr;
  };
}

// Memory.

PJRT_Error* check_room() {
  return variable("SHIM_IS_FULL", 0) ? error("No room.", PJRT_Error_Code_RESOURCE_EXHAUSTED)
                                     : nullptr;
}

void hide_memory(PJRT_Api& api) {
  api.PJRT_Device_MemoryStats = [](PJRT_Device_MemoryStats_Args* args) -> PJRT_Error* {
    args->bytes_in_use = 100;
    args->peak_bytes_in_use = 200;
    args->bytes_limit = 300;
    args->peak_bytes_in_use_is_set = args->bytes_limit_is_set = true;
    return nullptr;
  };
  constexpr auto kRefuse = [](auto*) { return error("The host cannot reach this memory."); };
  api.PJRT_Buffer_UnsafePointer = kRefuse;
  api.PJRT_Buffer_OpaqueDeviceMemoryDataPointer = kRefuse;
  api.PJRT_Buffer_IncreaseExternalReferenceCount = kRefuse;
  api.PJRT_Client_CreateViewOfDeviceBuffer = kRefuse;
  api.PJRT_Buffer_IsOnCpu = [](PJRT_Buffer_IsOnCpu_Args* args) -> PJRT_Error* {
    args->is_on_cpu = false;
    return nullptr;
  };
  api.PJRT_Client_BufferFromHostBuffer = [](PJRT_Client_BufferFromHostBuffer_Args* args) {
    // A step's scalars still fit.
    const bool is_wide = args->type == PJRT_Buffer_Type_S64 || args->type == PJRT_Buffer_Type_F64;
    if (PJRT_Error* failure = is_wide ? nullptr : check_room()) return failure;
    const bool borrows = args->host_buffer_semantics == PJRT_HostBufferSemantics_kMutableZeroCopy ||
                         args->host_buffer_semantics == PJRT_HostBufferSemantics_kImmutableZeroCopy;
    return borrows ? error("The device cannot reach the host's memory.")
                   : real->PJRT_Client_BufferFromHostBuffer(args);
  };
}

// A slow device. While it is held, no program and no download is seen to end.

struct Held {
  PJRT_Event* event;
  PJRT_Event_OnReadyCallback callback;
  void* argument;
};

bool is_held = false;
int held_programs = 0;
auto& slow_events = *new std::set<PJRT_Event*>;
auto& held = *new std::vector<Held>;

void slow_down(PJRT_Event* event, int programs) {
  const std::lock_guard lock(mutex);
  if (!is_held) return;
  slow_events.insert(event);
  held_programs += programs;
}

void serve_events(PJRT_Api& api) {
  api.PJRT_Buffer_ToHostBuffer = [](PJRT_Buffer_ToHostBuffer_Args* args) {
    PJRT_Error* failure = real->PJRT_Buffer_ToHostBuffer(args);
    if (!failure) slow_down(args->event, 0);
    return failure;
  };
  api.PJRT_Event_OnReady = [](PJRT_Event_OnReady_Args* args) -> PJRT_Error* {
    std::unique_lock lock(mutex);
    if (slow_events.contains(args->event)) {
      held.push_back({args->event, args->callback, args->user_arg});
      return nullptr;
    }
    lock.unlock();
    return real->PJRT_Event_OnReady(args);
  };
  api.PJRT_Event_Await = [](PJRT_Event_Await_Args* args) {
    const std::lock_guard lock(mutex);
    return slow_events.contains(args->event) ? error("This wait would leave the device idle.")
                                             : real->PJRT_Event_Await(args);
  };
  api.PJRT_Event_Destroy = [](PJRT_Event_Destroy_Args* args) -> PJRT_Error* {
    const std::lock_guard lock(mutex);
    return slow_events.contains(args->event) ? nullptr : real->PJRT_Event_Destroy(args);
  };
}

// The profiler. Its arguments are words: a size, and then what profiler_c_api.h lists.

std::string varint(uint64_t n) {
  return n < 128 ? std::string(1, n) : static_cast<char>(n | 128) + varint(n >> 7);
}
std::string field(int number, uint64_t value) { return varint(number << 3) + varint(value); }
std::string field(int number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

bool is_profiling = false;
uint64_t launches = 0;
std::string &launch_lines = *new std::string, &kernel_lines = *new std::string;

void note_launch() {
  const std::lock_guard lock(mutex);
  if (!is_profiling) return;
  const uint64_t time = std::chrono::system_clock::now().time_since_epoch().count();
  const std::string stats = field(4, field(1, 1) + field(4, ++launches)) +
                            field(4, field(1, 2) + field(7, 3));
  const std::string event = field(3, time) + field(4, field(1, 1) + field(3, 1000) + stats);
  char thread[16];
  pthread_getname_np(pthread_self(), thread, sizeof(thread));
  launch_lines += field(3, field(1, pthread_self()) + field(2, thread) + event);
  kernel_lines += field(3, field(1, 7) + field(2, "Stream #7(Compute)") + event);
}

std::string plane(const std::string& name, const std::string& lines, const std::string& event) {
  const auto row = [](int table, int id, const std::string& text) {
    return field(table, field(1, id) + field(2, field(1, id) + field(2, text)));
  };
  return field(1, field(2, name) + lines + row(4, 1, event) + row(5, 1, "correlation_id") +
                      row(5, 2, "origin") + row(5, 3, "the shim"));
}

void add_profiler(PJRT_Api& api) {
  using Function = const char* (*)(uintptr_t* args);
  static const struct {
    size_t size;
    void* unused;
    Function destroy_error, describe_error, code_of_error, create, destroy, start, stop, collect;
  } functions = {
      .size = sizeof(functions),
      .destroy_error = [](uintptr_t*) -> const char* { return nullptr; },
      .describe_error = [](uintptr_t* args) -> const char* {
        args[3] = args[2];
        args[4] = std::strlen(reinterpret_cast<const char*>(args[2]));
        return nullptr;
      },
      .create = [](uintptr_t* args) -> const char* {
        const std::string options(reinterpret_cast<const char*>(args[1]), args[2]);
        args[3] = 1;
        return options.find(field(3, 1)) == options.npos ? "No device is traced." : nullptr;
      },
      .destroy = [](uintptr_t*) -> const char* { return nullptr; },
      .start = [](uintptr_t*) -> const char* {
        if (variable("SHIM_PROFILER", 0) == 1) return "CUPTI is missing.";
        const std::lock_guard lock(mutex);
        launch_lines = kernel_lines = "";
        return std::exchange(is_profiling, true) ? "It runs already." : nullptr;
      },
      .stop = [](uintptr_t*) -> const char* {
        const std::lock_guard lock(mutex);
        is_profiling = false;
        return nullptr;
      },
      .collect = [](uintptr_t* args) -> const char* {
        std::string space = plane("/host:CUPTI", launch_lines, "cuLaunchKernel") +
                            plane("/device:GPU:0", kernel_lines, "shim_kernel");
        if (variable("SHIM_PROFILER", 0) == 2) space.resize(space.size() / 2 + 1);
        if (args[2]) space.copy(reinterpret_cast<char*>(args[2]), space.size());
        args[3] = space.size() + 1;
        return nullptr;
      }};
  static struct {
    PJRT_Extension_Base base;
    const void* functions;
  } extension = {{sizeof(extension), PJRT_Extension_Type_Profiler}, &functions};
  extension.base.next = std::exchange(api.extension_start, &extension.base);
}

// Programs.

std::condition_variable& compile_started = *new std::condition_variable;
int compiles_awaited = 0;

/// Fails unless as many compiles as are awaited are under way together.
PJRT_Error* await_other_compiles() {
  std::unique_lock lock(mutex);
  if (compiles_awaited > 0) --compiles_awaited;
  compile_started.notify_all();
  const bool have_come = compile_started.wait_for(lock, std::chrono::seconds(60),
                                                  [] { return compiles_awaited == 0; });
  return have_come ? nullptr : error("The compiles come one by one.");
}

auto& signatures = *new std::map<PJRT_LoadedExecutable*, std::vector<std::string>>;

/// The types of the parameters of `@main`, such as "2x3xf32".
std::vector<std::string> signature_of(std::string_view code) {
  code = code.substr(code.find("@main("));
  code = code.substr(0, std::min(code.find("->"), code.find("{\n")));
  std::vector<std::string> types;
  for (size_t at = 0; (at = code.find(": tensor<", at)) != code.npos;) {
    at += std::strlen(": tensor<");
    types.emplace_back(code.substr(at, code.find('>', at) - at));
  }
  return types;
}

bool bitcasts_64_bits(std::string_view code) {
  for (size_t at = 0; (at = code.find("bitcast_convert", at)) != code.npos; ++at) {
    if (code.substr(at, code.find('\n', at) - at).find("64>") != code.npos) return true;
  }
  return false;
}

std::string type_of(PJRT_Buffer* buffer) {
  constexpr const char* kNames[] = {"?",   "i1",   "i8",          "i16",        "i32", "i64",
                                    "ui8", "ui16", "ui32",        "ui64",       "f16", "f32",
                                    "f64", "bf16", "complex<f32", "complex<f64"};
  auto element = ARGS(Buffer_ElementType, .buffer = buffer);
  auto shape = ARGS(Buffer_Dimensions, .buffer = buffer);
  real->PJRT_Buffer_ElementType(&element);
  real->PJRT_Buffer_Dimensions(&shape);
  std::string text;
  for (size_t i = 0; i < shape.num_dims; ++i) text += std::to_string(shape.dims[i]) + "x";
  return text + kNames[element.type < std::size(kNames) ? element.type : 0];
}

PJRT_Error* check_arguments(const PJRT_LoadedExecutable_Execute_Args& args) {
  const std::lock_guard lock(mutex);
  // A partitioned program takes tiles, and a deserialized one has left no text.
  if (args.num_devices > 1 || !signatures.contains(args.executable)) return nullptr;
  const std::vector<std::string>& expected = signatures[args.executable];
  if (expected.size() != args.num_args) return error("The number of arguments is wrong.");
  for (size_t i = 0; i < args.num_args; ++i) {
    const std::string type = type_of(args.argument_lists[0][i]);
    if (type != expected[i]) return error("Expected " + expected[i] + ", but got " + type);
  }
  return nullptr;
}

void check_programs(PJRT_Api& api) {
  api.PJRT_Client_Compile = [](PJRT_Client_Compile_Args* args) -> PJRT_Error* {
    if (PJRT_Error* failure = await_other_compiles()) return failure;
    if (!std::getenv("SHIM_PLATFORM") &&
        bitcasts_64_bits({args->program->code, args->program->code_size}))
      return error("A TPU cannot bitcast 64 bits.");
    if (PJRT_Error* failure = real->PJRT_Client_Compile(args)) return failure;
    const std::lock_guard lock(mutex);
    signatures[args->executable] = signature_of({args->program->code, args->program->code_size});
    return nullptr;
  };
  api.PJRT_LoadedExecutable_Destroy = [](PJRT_LoadedExecutable_Destroy_Args* args) {
    const std::lock_guard lock(mutex);
    signatures.erase(args->executable);
    return real->PJRT_LoadedExecutable_Destroy(args);
  };
  api.PJRT_LoadedExecutable_Execute = [](PJRT_LoadedExecutable_Execute_Args* args) {
    note_launch();
    PJRT_Error* failure = check_room();
    if (!failure) failure = check_arguments(*args);
    if (!failure) failure = real->PJRT_LoadedExecutable_Execute(args);
    if (!failure) slow_down(args->device_complete_events[0], 1);
    return failure;
  };
}

}  // namespace

extern "C" void shim_hold() {
  const std::lock_guard lock(mutex);
  is_held = true;
}

extern "C" int shim_held_programs() {
  const std::lock_guard lock(mutex);
  return held_programs;
}

/// With `fails`, all that was held ends for want of memory.
extern "C" void shim_release(int fails) {
  std::unique_lock lock(mutex);
  is_held = false;
  held_programs = 0;
  slow_events.clear();
  const std::vector<Held> ending = std::exchange(held, {});
  lock.unlock();
  for (const auto& [event, callback, argument] : ending) {
    auto args = ARGS(Event_Await, .event = event);
    PJRT_Error* failure = real->PJRT_Event_Await(&args);
    callback(fails ? error("No room.", PJRT_Error_Code_RESOURCE_EXHAUSTED) : failure, argument);
  }
}

extern "C" void shim_await_compiles(int count) {
  const std::lock_guard lock(mutex);
  compiles_awaited = count;
}

extern "C" const PJRT_Api* GetPjrtApi() {
  void* library = dlopen(REAL_PLUGIN, RTLD_NOW);
  real = reinterpret_cast<const PJRT_Api* (*)()>(dlsym(library, "GetPjrtApi"))();
  static struct {
    PJRT_Api api;
    void* later_functions[16];
  } table;
  PJRT_Api& api = table.api = *real;
  serve_errors(api);
  serve_client(api);
  hide_memory(api);
  serve_events(api);
  check_programs(api);
  add_profiler(api);

  if (const char* version = std::getenv("SHIM_VERSION")) {
    std::sscanf(version, "%d.%d", &api.pjrt_api_version.major_version,
                &api.pjrt_api_version.minor_version);
  }
  if (const int functions = variable("SHIM_FUNCTIONS", 0)) {
    api.struct_size = offsetof(PJRT_Api, PJRT_Error_Destroy) + functions * sizeof(void*);
    // What lies beyond a table is not null, and crashes if it is called.
    char* bytes = reinterpret_cast<char*>(&table);
    std::fill(bytes + api.struct_size, bytes + sizeof(table), 1);
  }
  return &api;
}
