#include "pjrt/client.h"

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <fstream>
#include <optional>

#include "pjrt/api.h"
#include "pjrt/calling_thread.h"
#include "pjrt/creation.h"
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
  const PJRT_Api* api = nullptr;
  std::shared_ptr<Store> store;
  Owned<PJRT_Client> client;
  Owned<PJRT_TopologyDescription> topology;  ///< in place of the client
  std::deque<Device> devices;
  Flags flags;
  std::string parsed_flags;
  std::string machine_identity;
};

Client::Client(const Plugin& plugin) : state_(std::make_unique<State>()) {
  // XLA reads this once. As compile options, flags can be wrong without ending the process.
  const std::string xla_flags = variable("XLA_FLAGS").value_or("");
  const TemporaryVariable few_flags("XLA_FLAGS", plugin.parsed_flags);
  state_->flags = plugin.flags;
  state_->parsed_flags = plugin.parsed_flags;
  const TemporaryVariable no_chatter("TF_CPP_MIN_LOG_LEVEL",
                                     variable("TF_CPP_MIN_LOG_LEVEL").value_or("2"));
  const SignalsBlocked for_the_plugins_threads;
  try {
    start(plugin);
  } catch (const Error& error) {
    fail("The PJRT plugin ", plugin.path, " did not start. ", error.what(), "\n", plugin.advice);
  } catch (const std::runtime_error& error) {
    fail(error.what(), " ", plugin.advice);
  }

  // On a GPU this needs NVIDIA's assembler and its library of functions.
  if (xla_flags.empty() && compiler() != Platform::kCuda) return;
  try {
    compile(
        "func.func @main(%x: tensor<f32>) -> tensor<f32> {\n"
        "  %y = stablehlo.sine %x : tensor<f32>\n  return %y : tensor<f32>\n}",
        {.devices = {device_id(0)}});
  } catch (const std::runtime_error& error) {
    if (xla_flags.empty())
      fail("The PJRT plugin cannot compile. ", error.what(), "\n", plugin.advice);
    fail("Correct or unset XLA_FLAGS=\"", xla_flags, "\". ", error.what());
  }
}

Client::~Client() = default;

void Client::start(const Plugin& plugin) {
  const PJRT_Api* api = state_->api = load_plugin(plugin.path);
  state_->store = plugin.store;
  state_->machine_identity = file_identity(plugin.path) + "\n" + cpu_identity();
  if (plugin.is_deviceless) {
    state_->topology = create_topology(api, plugin);
    const auto found = PJRT_CALL(api, TopologyDescription_GetDeviceDescriptions,
                                 .topology = state_->topology.get());
    for (PJRT_DeviceDescription* each : std::span(found.descriptions, found.num_descriptions))
      state_->devices.emplace_back(api, nullptr, nullptr, each);
  } else {
    state_->client = create_client(api, plugin);
    const auto found = PJRT_CALL(api, Client_AddressableDevices, .client = state_->client.get());
    for (PJRT_Device* each : std::span(found.addressable_devices, found.num_addressable_devices)) {
      state_->devices.emplace_back(
          api, state_->client.get(), each,
          PJRT_CALL(api, Device_GetDescription, .device = each).device_description);
    }
  }
  if (state_->devices.empty())
    fail("The PJRT plugin ", plugin.path, " finds no device on this machine.");
}

bool Client::is_deviceless() const { return state_->topology != nullptr; }

std::shared_ptr<Executable> Client::compile(std::string_view stablehlo,
                                            const Target& target) const {
  const std::string_view format = target.format == Format::kHlo ? "hlo" : "mlir";
  // What keeps a program on the calling thread is known to work in this release of the plugin.
  constexpr int kKnownRelease = 81;
  const bool on_caller =
      target.threads == Threads::kCaller && is_cpu() && api_version().second == kKnownRelease;
  std::string code = on_caller ? keep_on_calling_thread(stablehlo) : std::string(stablehlo);
  const std::string options =
      compile_options(state_->flags, state_->parsed_flags, target, is_cpu());
  const Extended<PJRT_Program> program(state_->api, {.struct_size = PJRT_Program_STRUCT_SIZE,
                                                     .code = code.data(),
                                                     .code_size = code.size(),
                                                     .format = format.data(),
                                                     .format_size = format.size()});
  if (is_deviceless()) {
    const auto made = PJRT_CALL(state_->api, Compile, .topology = state_->topology.get(),
                                .program = &program.fields, .compile_options = options.data(),
                                .compile_options_size = options.size());
    return std::make_shared<Executable>(device(0), made.executable, places_in(target));
  }
  return adopt(PJRT_CALL(state_->api, Client_Compile, .client = state_->client.get(),
                         .program = &program.fields, .compile_options = options.data(),
                         .compile_options_size = options.size())
                   .executable,
               target);
}

std::shared_ptr<Executable> Client::deserialize(std::string_view bytes,
                                                const Target& target) const {
  return adopt(
      PJRT_CALL(state_->api, Executable_DeserializeAndLoad, .client = state_->client.get(),
                .serialized_executable = bytes.data(), .serialized_executable_size = bytes.size())
          .loaded_executable,
      target);
}

std::vector<int> Client::own_devices_of(const Target& target) const {
  std::vector<int> own;
  for (int i = 0; i < device_count(); ++i) {
    if (std::ranges::count(target.devices, device_id(i)) != 0) own.push_back(i);
  }
  return own;
}

Shape Client::places_in(const Target& target) const {
  const std::vector<int> own = own_devices_of(target);
  Shape places(target.replicas ? 1 : own.size());
  for (int64_t place = 1; place < std::ssize(places); ++place) {
    places[std::ranges::find(target.devices, device_id(own[place])) - target.devices.begin()] =
        place;
  }
  return places;
}

std::shared_ptr<Executable> Client::adopt(PJRT_LoadedExecutable* executable,
                                          const Target& target) const {
  return std::make_shared<Executable>(device(own_devices_of(target).at(0)), executable,
                                      target.replicas, places_in(target));
}

int Client::device_count() const { return static_cast<int>(state_->devices.size()); }

Device& Client::device(int index) const { return state_->devices.at(index); }

bool Client::has_remote_devices() const {
  return !is_deviceless() &&
         PJRT_CALL(state_->api, Client_Devices, .client = state_->client.get()).num_devices >
             state_->devices.size();
}

int64_t Client::device_id(int index) const {
  return PJRT_CALL(state_->api, DeviceDescription_Id,
                   .device_description = device(index).description)
      .id;
}

Options Client::device_attributes(int index) const {
  PJRT_DeviceDescription* description = device(index).description;
  const auto found =
      PJRT_CALL(state_->api, DeviceDescription_Attributes, .device_description = description);
  Options attributes = read_options({found.attributes, found.num_attributes});
  attributes["id"] = device_id(index);
  attributes["process_index"] = int64_t{
      PJRT_CALL(state_->api, DeviceDescription_ProcessIndex, .device_description = description)
          .process_index};
  return attributes;
}

std::string Client::device_kind() const {
  const auto kind =
      PJRT_CALL(state_->api, DeviceDescription_Kind, .device_description = device(0).description);
  return {kind.device_kind, kind.device_kind_size};
}

Client::Memory Client::memory(int index) const {
  const Device& own = device(index);
  if (is_deviceless()) return {own.used, own.peak};
  try {
    const auto stats = PJRT_CALL(own.api, Device_MemoryStats, .device = own.handle);
    const bool has_peak =
        stats.peak_bytes_in_use_is_set && stats.peak_bytes_in_use > own.outdated_peak;
    return {stats.bytes_in_use,
            has_peak ? stats.peak_bytes_in_use : std::max(own.peak.load(), stats.bytes_in_use),
            stats.bytes_limit_is_set ? std::optional(stats.bytes_limit) : std::nullopt};
  } catch (const Error&) {
    return {own.used, own.peak};
  }
}

void Client::reset_peak(int index) const {
  Device& own = device(index);
  own.outdated_peak = std::max(own.outdated_peak.load(), memory(index).peak);
  own.peak = own.used.load();
}

std::string Client::platform() const {
  if (is_deviceless()) {
    const auto name = PJRT_CALL(state_->api, TopologyDescription_PlatformName,
                                .topology = state_->topology.get());
    return {name.platform_name, name.platform_name_size};
  }
  const auto name = PJRT_CALL(state_->api, Client_PlatformName, .client = state_->client.get());
  return {name.platform_name, name.platform_name_size};
}

Platform Client::compiler() const {
  const std::string name = platform();
  return name == "cpu" ? Platform::kCpu : name == "cuda" ? Platform::kCuda : Platform::kOther;
}

std::pair<int, int> Client::api_version() const {
  return {state_->api->pjrt_api_version.major_version, state_->api->pjrt_api_version.minor_version};
}

std::string Client::fingerprint(const Target& target) const {
  const auto version =
      PJRT_CALL(state_->api, Client_PlatformVersion, .client = state_->client.get());
  return concat(platform(), "\n",
                std::string_view(version.platform_version, version.platform_version_size), "\n",
                device_kind(), "\n", state_->machine_identity, "\n", state_->parsed_flags, "\n",
                compile_options(state_->flags, state_->parsed_flags, target, is_cpu()));
}

}  // namespace lazuli::pjrt
