#include "pjrt/client.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>

#include "pjrt/api.h"
#include "pjrt/calling_thread.h"
#include "pjrt/executable.h"
#include "pjrt/options.h"
#include "support/error.h"
#include "support/thread.h"

namespace lazuli::pjrt {
namespace {

std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? std::optional<std::string>(value) : std::nullopt;
}

/// Gives an environment variable another value while it lives.
class TemporaryVariable {
 public:
  TemporaryVariable(const char* name, const std::string& value)
      : name_(name), previous_(variable(name)) {
    setenv(name, value.c_str(), /*replace=*/1);
  }
  TemporaryVariable(const TemporaryVariable&) = delete;
  TemporaryVariable& operator=(const TemporaryVariable&) = delete;
  ~TemporaryVariable() {
    previous_ ? setenv(name_, previous_->c_str(), /*replace=*/1) : unsetenv(name_);
  }

 private:
  const char* name_;
  std::optional<std::string> previous_;
};

Owned<PJRT_Client> create_client(const PJRT_Api* api) {
  // The CPU plugin makes 4 devices by default, and at least as many threads.
  constexpr std::string_view kName = "cpu_device_count";
  const PJRT_NamedValue one_device{.struct_size = PJRT_NamedValue_STRUCT_SIZE,
                                   .name = kName.data(),
                                   .name_size = kName.size(),
                                   .type = PJRT_NamedValue_kInt64,
                                   .int64_value = 1,
                                   .value_size = 1};
  try {
    return own(
        api, PJRT_CALL(api, Client_Create, .create_options = &one_device, .num_options = 1).client);
  } catch (const std::runtime_error&) {
    // Other plugins reject that option, and nothing names a plugin's platform before this call.
    return own(api, PJRT_CALL(api, Client_Create).client);
  }
}

/// The kernel's description of the first CPU, less what varies between equal ones.
std::string cpu_identity() {
  std::ifstream info("/proc/cpuinfo");
  std::string identity;
  for (std::string line; std::getline(info, line) && !line.empty();) {
    for (const char* key : {"vendor_id", "cpu family", "model", "flags", "Features", "CPU "}) {
      if (line.starts_with(key)) identity += line + "\n";
    }
  }
  return identity;
}

/// The plugin reports no build number, and hashing its 260 MB would take longer than compiling.
std::string file_identity(const std::string& path) {
  std::error_code ignored;
  return concat(std::filesystem::file_size(path, ignored), " bytes, written at ",
                std::filesystem::last_write_time(path, ignored).time_since_epoch().count());
}

}  // namespace

struct Client::State {
  Owned<PJRT_Client> client;
  Device device;
  std::string xla_flags;
  std::string plugin_identity;
};

Client::Client(const std::string& plugin_path) : state_(std::make_unique<State>()) {
  // XLA ends the process over a mistake in XLA_FLAGS, which it reads once. So it is shown none, and
  // gets the flags as compile options, where a mistake is an ordinary error.
  const std::string xla_flags = variable("XLA_FLAGS").value_or("");
  state_->xla_flags = xla_flags;
  const TemporaryVariable no_flags("XLA_FLAGS", "");
  const TemporaryVariable no_chatter("TF_CPP_MIN_LOG_LEVEL",
                                     variable("TF_CPP_MIN_LOG_LEVEL").value_or("1"));
  const SignalsBlocked for_the_plugins_threads;

  const PJRT_Api* api = load_plugin(plugin_path);
  state_->plugin_identity = file_identity(plugin_path);
  state_->client = create_client(api);
  const auto devices = PJRT_CALL(api, Client_AddressableDevices, .client = state_->client.get());
  if (devices.num_addressable_devices == 0) {
    fail("The PJRT plugin ", plugin_path, " finds no device on this machine.");
  }
  state_->device = {api, state_->client.get(), devices.addressable_devices[0]};

  if (xla_flags.empty()) return;
  try {
    compile("func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }",
            Threads::kPool);
  } catch (const std::runtime_error& error) {
    fail("Correct or unset XLA_FLAGS=\"", xla_flags, "\". ", error.what());
  }
}

Client::~Client() = default;

std::shared_ptr<Executable> Client::compile(std::string_view stablehlo, Threads threads) const {
  constexpr std::string_view kFormat = "mlir";
  const Device& device = state_->device;
  // What keeps a program on the calling thread is known to work in this release of the plugin.
  constexpr int kKnownRelease = 81;
  const bool on_caller = threads == Threads::kCaller && platform() == "cpu" &&
                         device.api->pjrt_api_version.minor_version == kKnownRelease;
  std::string code = on_caller ? keep_on_calling_thread(stablehlo) : std::string(stablehlo);
  const std::string options = compile_options(state_->xla_flags, threads);
  const PJRT_Program program{.struct_size = PJRT_Program_STRUCT_SIZE,
                             .code = code.data(),
                             .code_size = code.size(),
                             .format = kFormat.data(),
                             .format_size = kFormat.size()};
  const auto compiled =
      PJRT_CALL(device.api, Client_Compile, .client = device.client, .program = &program,
                .compile_options = options.data(), .compile_options_size = options.size());
  return std::make_shared<Executable>(
      std::make_unique<Executable::State>(device, compiled.executable));
}

std::shared_ptr<Executable> Client::deserialize(std::string_view bytes) const {
  const Device& device = state_->device;
  const auto loaded =
      PJRT_CALL(device.api, Executable_DeserializeAndLoad, .client = device.client,
                .serialized_executable = bytes.data(), .serialized_executable_size = bytes.size());
  return std::make_shared<Executable>(
      std::make_unique<Executable::State>(device, loaded.loaded_executable));
}

std::string Client::platform() const {
  const Device& device = state_->device;
  const auto name = PJRT_CALL(device.api, Client_PlatformName, .client = device.client);
  return {name.platform_name, name.platform_name_size};
}

std::string Client::device_kind() const {
  const Device& device = state_->device;
  const auto found = PJRT_CALL(device.api, Device_GetDescription, .device = device.handle);
  const auto kind =
      PJRT_CALL(device.api, DeviceDescription_Kind, .device_description = found.device_description);
  return {kind.device_kind, kind.device_kind_size};
}

std::string Client::fingerprint() const {
  const Device& device = state_->device;
  const auto version = PJRT_CALL(device.api, Client_PlatformVersion, .client = device.client);
  return concat(platform(), "\n",
                std::string_view(version.platform_version, version.platform_version_size), "\n",
                device_kind(), "\n", state_->plugin_identity, "\n",
                compile_options(state_->xla_flags, Threads::kPool),
                compile_options(state_->xla_flags, Threads::kCaller), "\n", cpu_identity());
}

}  // namespace lazuli::pjrt
