#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/form.h"
#include "pjrt/buffer.h"
#include "pjrt/error.h"
#include "pjrt/plugin.h"
#include "support/platform.h"

struct PJRT_LoadedExecutable;

/// The PJRT C API, and nothing of ATen. Every PJRT error becomes an `Error`.
namespace lazuli::pjrt {

/// Host memory that an executable borrows for one run. It must be aligned to 64 bytes.
struct Argument {
  const Type* type;
  void* data;
  /// The program aliases a result to this argument, so the result is there after the run.
  bool receives_result;
};

/// Where a program runs, on the CPU. Other platforms ignore it.
enum class Threads : uint8_t {
  kPool,    ///< On the plugin's threads, with large loops split among them.
  kCaller,  ///< On the caller's, unsplit: faster for work of up to about half a millisecond.
};

/// What a program is compiled for.
struct Target {
  /// The ids of its devices. It is partitioned over them, in this order, unless they are
  /// `replicas`.
  Shape devices;
  /// Each device runs the whole program, and is started on its own, perhaps by another process.
  bool replicas = false;
  /// For each result of a partitioned program, whether the partitioner chooses its sharding.
  std::vector<bool> free_results;
  Threads threads = Threads::kPool;
};

class Executable {
 public:
  struct State;
  explicit Executable(std::unique_ptr<State> state);
  ~Executable();

  /// Runs to completion, copying nothing. The n-th result must be aliased to the n-th argument
  /// that receives one. Arguments that receive none may share memory.
  void run(std::span<const Argument> arguments) const;

  /// One array: a buffer for each device in the client's order, which need not be that of the
  /// partitions, or one for the replica that is to run.
  using Shards = std::vector<Buffer>;
  /// Runs to completion on `devices`. An argument to which a result is aliased is donated, unless
  /// its index is `withheld`. Replicas meet by their `launch_id`, which must not be 0.
  std::vector<Shards> run(std::span<Device* const> devices,
                          std::span<const Shards* const> arguments,
                          std::span<const int64_t> withheld, int launch_id = 0) const;

  /// How a partitioned program's results are spread.
  std::vector<Sharding> result_shardings() const;
  std::string serialize() const;

 private:
  std::unique_ptr<State> state_;
};

/// A plugin and its one client. It is never unloaded. All members are thread-safe.
class Client {
 public:
  /// Raises an error that ends in the plugin's advice if it does not load, or finds no device.
  explicit Client(const Plugin& plugin);
  ~Client();

  std::shared_ptr<Executable> compile(std::string_view stablehlo, const Target& target) const;
  std::shared_ptr<Executable> deserialize(std::string_view bytes, const Target& target) const;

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

  std::string platform() const;
  Platform compiler() const;
  bool is_cpu() const { return compiler() == Platform::kCpu; }
  std::pair<int, int> api_version() const;
  /// Differs whenever an executable that was serialized for `target` might not be valid here.
  std::string fingerprint(const Target& target) const;

 private:
  struct State;

  void start(const Plugin& plugin);
  std::shared_ptr<Executable> adopt(PJRT_LoadedExecutable* executable, const Target& target) const;

  std::unique_ptr<State> state_;
};

}  // namespace lazuli::pjrt
