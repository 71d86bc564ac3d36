#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "pjrt/error.h"
#include "pjrt/executable.h"
#include "pjrt/plugin.h"
#include "support/platform.h"

/// The PJRT C API, and nothing of ATen. Every PJRT error becomes an `Error`.
namespace lazuli::pjrt {

/// A plugin and its one client. It is never unloaded. All members are thread-safe.
class Client {
 public:
  /// Raises an error that ends in the plugin's advice if it does not load, or finds no device.
  explicit Client(const Plugin& plugin);
  ~Client();

  std::shared_ptr<Executable> compile(std::string_view stablehlo, const Target& target) const;
  std::shared_ptr<Executable> deserialize(std::string_view bytes, const Target& target) const;

  /// It only compiles: its devices hold no buffer, and its executables neither run nor serialize.
  bool is_deviceless() const;

  /// Of those that this process can address. They go by an index below this.
  int device_count() const;
  Device& device(int index) const;
  /// Whether the plugin has connected this process to others, which have devices too.
  bool has_remote_devices() const;
  /// What the plugin calls it, among the devices of all processes.
  int64_t device_id(int index) const;
  Options device_attributes(int index) const;
  std::string device_kind() const;

  struct Memory {
    int64_t used, peak;
    std::optional<int64_t> limit;
  };
  /// The plugin's statistics, or else the sizes of the live `Buffer`s.
  Memory memory(int index) const;
  /// Until the plugin's peak is passed, the peak is then that of the `Buffer`s, which leaves out
  /// what a program needs while it runs.
  void reset_peak(int index) const;

  std::string platform() const;
  Platform compiler() const;
  bool is_cpu() const { return compiler() == Platform::kCpu; }
  std::pair<int, int> api_version() const;
  /// Differs whenever an executable that was serialized for `target` might not be valid here.
  std::string fingerprint(const Target& target) const;

 private:
  struct State;

  void start(const Plugin& plugin);
  std::vector<int> own_devices_of(const Target& target) const;
  Shape places_in(const Target& target) const;
  std::shared_ptr<Executable> adopt(PJRT_LoadedExecutable* executable, const Target& target) const;

  std::unique_ptr<State> state_;
};

}  // namespace lazuli::pjrt
