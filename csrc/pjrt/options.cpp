#include "pjrt/options.h"

#include "pjrt/protobuf.h"

namespace lazuli::pjrt {
namespace {

using protobuf::bytes_field;
using protobuf::integer_field;

constexpr const char* kDisabledPasses = "xla_disable_hlo_passes";

Flags cpu_flags(const Target& target) {
  Flags flags = {
      // `maximum` and `minimum` propagate NaN, as in PyTorch.
      {"xla_cpu_enable_fast_min_max", "false"},
      // The planner's barriers, which say what is materialized, last until fusion is over.
      // The code generator for small loops knows no barriers.
      {kDisabledPasses, "cse_barrier_expander,small-while-loop-hoisting"},
      // Uses AVX-512 where there is any, as ATen's kernels do.
      {"xla_cpu_prefer_vector_width", "512"},
  };
  if (target.devices.size() > 1) {
    // By default XLA ends the process if one device is 40 s late, as it may be on a busy machine.
    flags["xla_cpu_collective_call_warn_stuck_seconds"] = "600";
    flags["xla_cpu_collective_call_terminate_timeout_seconds"] = "86400";
  }
  if (target.threads == Threads::kCaller) {
    flags[kDisabledPasses] += ",cpu-parallel-task-assigner";
    flags["xla_cpu_enable_concurrency_optimized_scheduler"] = "false";
  }
  return flags;
}

std::string build_options(const Target& target) {
  // Field numbers, from xla/pjrt/proto/compile_options.proto and xla/xla_data.proto.
  constexpr int kOrdinal = 1, kReplicas = 4, kPartitions = 5, kUseSpmd = 6, kAssignment = 9,
                kPropagateToOutput = 12;
  constexpr int kReplicaCount = 1, kComputationCount = 2, kComputation = 3, kDeviceIds = 1;

  const size_t replicas = target.replicas ? target.devices.size() : 1;
  const size_t partitions = target.devices.size() / replicas;
  std::string assignment =
      integer_field(kReplicaCount, replicas) + integer_field(kComputationCount, partitions);
  for (size_t partition = 0; partition < partitions; ++partition) {
    std::string ids;
    for (size_t replica = 0; replica < replicas; ++replica) {
      ids += integer_field(kDeviceIds, target.devices[partition + replica]);
    }
    assignment += bytes_field(kComputation, ids);
  }
  // Left out, the ordinal would be 0, which is a device, and not "as assigned".
  std::string options = integer_field(kOrdinal, -1) + integer_field(kReplicas, replicas) +
                        integer_field(kPartitions, partitions) +
                        integer_field(kUseSpmd, partitions > 1) +
                        bytes_field(kAssignment, assignment);
  for (const bool is_free : target.free_results)
    options += integer_field(kPropagateToOutput, is_free);
  return options;
}

}  // namespace

std::string compile_options(const Flags& given, std::string_view parsed, const Target& target,
                            bool is_cpu) {
  // Field numbers, from xla/pjrt/proto/compile_options.proto.
  constexpr int kBuildOptions = 3, kOverrides = 7;
  constexpr int kKey = 1, kValue = 2;
  constexpr int kString = 1, kBool = 2;

  Flags flags = is_cpu ? cpu_flags(target) : Flags();
  // A 16-bit float is rounded after every op, as in PyTorch, and a cast there and back stays.
  flags["xla_allow_excess_precision"] = "false";
  if (target.is_deterministic) flags["xla_gpu_deterministic_ops"] = "true";
  std::erase_if(
      flags, [&](const auto& flag) { return parsed.find("--" + flag.first + '=') != parsed.npos; });
  for (const Flags* more : {&given, &target.flags}) {
    for (const auto& [name, value] : *more)
      flags[name] =
          name == kDisabledPasses && flags.contains(name) ? flags[name] + "," + value : value;
  }

  std::string options = bytes_field(kBuildOptions, build_options(target));
  for (const auto& [name, value] : flags) {
    // XLA parses a string as whatever type the option has, unless that is bool.
    const std::string typed = value == "true" || value == "false"
                                  ? integer_field(kBool, value == "true")
                                  : bytes_field(kString, value);
    options += bytes_field(kOverrides, bytes_field(kKey, name) + bytes_field(kValue, typed));
  }
  return options;
}

}  // namespace lazuli::pjrt
