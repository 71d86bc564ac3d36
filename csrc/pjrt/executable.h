#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/form.h"
#include "pjrt/buffer.h"
#include "pjrt/listing.h"
#include "pjrt/plugin.h"

struct PJRT_Executable;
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

enum class Format : uint8_t {
  kStableHlo,  ///< as text
  kHlo,        ///< a serialized `HloModuleProto`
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
  /// A GPU is to give the same bits in each run, as it does not if it adds with atomics.
  bool is_deterministic = false;
  /// The compiler's flags for this program, which override all others.
  Flags flags;
  Format format = Format::kStableHlo;
};

class Executable {
 public:
  /// Takes ownership of `executable`. `device` is the first of its devices that this process has.
  /// `places` says, for each partition, where its buffer is in `Shards`.
  Executable(const Device& device, PJRT_LoadedExecutable* executable, bool has_replicas,
             Shape places);
  /// One that was compiled for a topology, and cannot run.
  Executable(const Device& device, PJRT_Executable* executable, Shape places);
  ~Executable();

  /// Runs to completion, copying nothing. The n-th result must be aliased to the n-th argument
  /// that receives one. Arguments that receive none may share memory.
  void run(std::span<const Argument> arguments) const;

  /// One array: a buffer for each device in the client's order, which need not be that of the
  /// partitions, or one for the replica that is to run.
  using Shards = std::vector<Buffer>;
  /// Starts a run on `devices`, whose end it adds to `done`. An argument to which a result is
  /// aliased is donated, unless its index is `withheld`. Replicas meet by their `launch_id`, which
  /// must not be 0.
  std::vector<Shards> launch(std::span<Device* const> devices,
                             std::span<const Shards* const> arguments,
                             std::span<const int64_t> withheld, Completion& done,
                             int launch_id = 0) const;

  /// How a partitioned program's results are spread.
  std::vector<Sharding> result_shardings() const;
  std::vector<Operation> operations() const;
  /// What it needs on each device beside its arguments and results.
  int64_t temporary_bytes() const;
  std::string serialize() const;

 private:
  /// The optimized program, as an `HloModuleProto`.
  std::string module() const;

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lazuli::pjrt
