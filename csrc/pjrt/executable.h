#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/form.h"
#include "pjrt/buffer.h"

struct PJRT_LoadedExecutable;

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
  /// Takes ownership of `executable`. `device` is the first of its devices that this process has.
  /// `places` says, for each partition, where its buffer is in `Shards`.
  Executable(const Device& device, PJRT_LoadedExecutable* executable, bool has_replicas,
             Shape places);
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
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lazuli::pjrt
