#include "pjrt/options.h"

#include <cctype>
#include <cstdint>
#include <fstream>
#include <iterator>
#include <map>
#include <vector>

#include "pjrt/protobuf.h"
#include "support/error.h"

namespace lazuli::pjrt {
namespace {

using protobuf::bytes_field;
using protobuf::integer_field;
using Flags = std::map<std::string, std::string>;

constexpr const char* kDisabledPasses = "xla_disable_hlo_passes";

Flags cpu_flags(const Target& target) {
  Flags flags = {
      // `maximum` and `minimum` propagate NaN, as in PyTorch.
      {"xla_cpu_enable_fast_min_max", "false"},
      // The planner's barriers, which say what is materialized, last until fusion is over.
      {kDisabledPasses, "cse_barrier_expander"},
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

/// Splits at white space outside of quotes, and drops the quotes.
std::vector<std::string> split_words(std::string_view text) {
  std::vector<std::string> words(1);
  char open_quote = 0;
  for (const char c : text) {
    if (open_quote ? c == open_quote : c == '"' || c == '\'') {
      open_quote = open_quote ? '\0' : c;
    } else if (!open_quote && std::isspace(static_cast<unsigned char>(c))) {
      words.emplace_back();
    } else {
      words.back() += c;
    }
  }
  std::erase(words, "");
  return words;
}

/// `XLA_FLAGS` holds the flags, or the name of a file that does.
std::vector<std::string> user_flags(std::string_view xla_flags) {
  std::vector<std::string> words = split_words(xla_flags);
  if (words.size() != 1 || words[0].starts_with('-')) return words;
  std::ifstream file(words[0]);
  if (!file) return words;
  return split_words(std::string(std::istreambuf_iterator<char>(file), {}));
}

void add_flag(Flags& flags, const std::string& word) {
  if (!word.starts_with("--")) {
    fail("\"", word, "\" is not of the form --name=value.");
  }
  const size_t equals = word.find('=');
  const std::string name = word.substr(2, equals - 2);
  const std::string value = equals == std::string::npos ? "true" : word.substr(equals + 1);
  flags[name] = name == kDisabledPasses && flags.contains(name) ? flags[name] + "," + value : value;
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

std::string compile_options(std::string_view xla_flags, const Target& target, bool is_cpu) {
  // Field numbers, from xla/pjrt/proto/compile_options.proto.
  constexpr int kBuildOptions = 3, kOverrides = 7;
  constexpr int kKey = 1, kValue = 2;
  constexpr int kString = 1, kBool = 2;

  Flags flags = is_cpu ? cpu_flags(target) : Flags();
  // A 16-bit float is rounded after every op, as in PyTorch, and a cast there and back stays.
  flags["xla_allow_excess_precision"] = "false";
  for (const std::string& word : user_flags(xla_flags)) add_flag(flags, word);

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
