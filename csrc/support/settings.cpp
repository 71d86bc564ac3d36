#include "support/settings.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <initializer_list>
#include <iterator>
#include <sstream>
#include <string_view>
#include <utility>

#include "support/error.h"

extern "C" char** environ;  // NOLINT(readability-redundant-declaration): not every libc declares it

namespace lazuli {
namespace {

constexpr auto kVariables = std::to_array<std::string_view>(
    {"LAZULI_PLAN", "LAZULI_COMPILE", "LAZULI_VERIFY", "LAZULI_COLLECTIVE_TIMEOUT",
     "LAZULI_CHECK_NANS", "LAZULI_RECORD_DIR", "LAZULI_MEMORY", "LAZULI_DISABLE",
     "LAZULI_DRY_RUN"});
/// These belong to the build and to the tests.
constexpr std::array<std::string_view, 3> kReservedPrefixes = {"LAZULI_TORCH_", "LAZULI_BUILD_",
                                                               "LAZULI_TEST_"};

/// An unset variable reads as an empty one.
std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

void reject_unknown_variables() {
  for (char** entry = environ; *entry; ++entry) {
    const std::string_view assignment = *entry;
    const std::string_view name = assignment.substr(0, assignment.find('='));
    const auto is_prefix = [&](std::string_view prefix) { return name.starts_with(prefix); };
    if (!is_prefix("LAZULI_") || std::ranges::count(kVariables, name) > 0 ||
        std::ranges::any_of(kReservedPrefixes, is_prefix)) {
      continue;
    }
    std::string valid;
    for (const std::string_view known : kVariables)
      valid += concat(valid.empty() ? "" : ", ", known);
    fail("Unknown environment variable ", name, ". Unset it, or use one of: ", valid, ".");
  }
}

/// The first choice is the default.
template <class T>
T read_choice(const char* name, std::initializer_list<std::pair<std::string_view, T>> choices) {
  const std::string_view text = variable(name);
  std::string valid;
  for (const auto& [spelling, value] : choices) {
    if (text.empty() || text == spelling) return value;
    valid += concat(valid.empty() ? "" : ", ", spelling);
  }
  fail("Unknown value ", name, "=", text, ". Use one of: ", valid, ".");
}

size_t read_count(const char* name, size_t fallback) {
  const std::string_view text = variable(name);
  if (text.empty()) return fallback;
  size_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  if (error != std::errc() || end != text.end() || count == 0) {
    fail("Invalid value ", name, "=", text, ". Use a whole number of at least 1.");
  }
  return count;
}

std::set<std::string, std::less<>> read_names(const char* name) {
  std::string text(variable(name));
  std::ranges::replace(text, ',', ' ');
  std::istringstream words(text);
  return {std::istream_iterator<std::string>(words), {}};
}

/// PyTorch/XLA's switches have many spellings.
bool is_on(const char* name) {
  const char* value = std::getenv(name);
  const auto is_spelled = [&](const char* off) { return strcasecmp(value, off) == 0; };
  return value != nullptr &&
         std::ranges::none_of(std::array{"", "0", "false", "no", "off"}, is_spelled);
}

Settings read_environment() {
  reject_unknown_variables();
  return {
      .plan = read_choice<Plan>(
          "LAZULI_PLAN", {{"auto", Plan::kAuto}, {"xla", Plan::kXla}, {"aten", Plan::kAten}}),
      .wait_for_compiler =
          read_choice<bool>("LAZULI_COMPILE", {{"background", false}, {"wait", true}}),
      .verify = read_choice<bool>("LAZULI_VERIFY", {{"0", false}, {"1", true}}),
      .cache_size = read_count("XLA_COMPILATION_CACHE_SIZE", Settings().cache_size),
      .check_nans = read_choice<bool>("LAZULI_CHECK_NANS", {{"0", false}, {"1", true}}),
      .disabled = read_names("LAZULI_DISABLE"),
      .ir_debug = is_on("XLA_IR_DEBUG"),
      .hlo_debug = is_on("XLA_HLO_DEBUG"),
      .device_memory = read_choice<bool>("LAZULI_MEMORY", {{"auto", false}, {"device", true}}),
  };
}

/// Never freed: a background thread may still be reading the settings that a reload replaces.
std::atomic<const Settings*> current = nullptr;
std::atomic<Platform> plugin_platform = Platform::kCpu;
std::atomic<bool> spmd = false, dry_run = false;

}  // namespace

const Settings& settings() {
  if (!current.load()) reload_settings();
  return *current.load();
}

void reload_settings() {
  Settings next = read_environment();
  next.platform = plugin_platform;
  next.spmd = spmd;
  next.device_memory |= next.on_accelerator() || next.spmd;
  if (next.device_memory && next.plan == Plan::kAuto) next.plan = Plan::kXla;
  next.is_dry_run = dry_run;
  if (next.is_dry_run) {
    next.plan = Plan::kXla;
    next.verify = next.check_nans = false;
  }
  current.store(new Settings(next));
}

void set_platform(Platform platform, bool is_dry_run) {
  dry_run = is_dry_run;
  if (plugin_platform.exchange(platform) != platform) reload_settings();
}

void set_spmd(bool enabled) {
  if (spmd.exchange(enabled) != enabled && current.load()) reload_settings();
}

bool is_spmd() { return spmd; }

}  // namespace lazuli
