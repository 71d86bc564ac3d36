#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <string>

#include "support/platform.h"

namespace lazuli {

enum class Plan : uint8_t { kAuto, kXla, kAten };

/// What the environment asks for.
struct Settings {
  Plan plan = Plan::kAuto;         ///< LAZULI_PLAN: auto, xla or aten
  bool wait_for_compiler = false;  ///< LAZULI_COMPILE: background or wait
  bool verify = false;             ///< LAZULI_VERIFY: 0 or 1
  size_t cache_size = 2048;        ///< XLA_COMPILATION_CACHE_SIZE: entries per in-memory cache
  bool check_nans = false;         ///< LAZULI_CHECK_NANS: 0 or 1
  std::set<std::string, std::less<>> disabled;  ///< LAZULI_DISABLE: names, with commas between
  bool ir_debug = false;   ///< XLA_IR_DEBUG: a graph's text has its ops' source lines
  bool hlo_debug = false;  ///< XLA_HLO_DEBUG: so has its StableHLO
  /// Values live in the plugin's buffers: with LAZULI_MEMORY=device, on an accelerator or under
  /// SPMD. The plan is then never `kAuto`.
  bool device_memory = false;
  Platform platform = Platform::kCpu;
  /// The plugin has no device. Steps are compiled and accounted for, and nothing is computed.
  bool is_dry_run = false;
  bool spmd = false;  ///< device 0 stands for all of them

  bool on_accelerator() const { return platform != Platform::kCpu; }
  /// Whether a graph with new sizes is a new one to the compiler. Otherwise they share a plan.
  bool compiles_each_size() const { return plan != Plan::kAuto; }
  bool needs_all_lines() const { return verify || check_nans || ir_debug || hlo_debug; }
};

/// Reads the environment at the first call that succeeds. An unknown value, or an unknown
/// `LAZULI_*` variable, raises an error that lists the valid ones.
const Settings& settings();

/// Reads the environment again. No work may be pending.
void reload_settings();
/// These settings come from elsewhere, and outlast a reload. No work may be pending.
void set_platform(Platform platform, bool is_dry_run);
void set_spmd(bool enabled);
/// Unlike `settings()`, it does not read the environment.
bool is_spmd();

}  // namespace lazuli
