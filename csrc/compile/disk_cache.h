#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "support/hash.h"

namespace lazuli::compile {

/// A folder of checksummed entries, one file each, that any number of processes may share.
///
/// Entries are machine code, so only the user's own are trusted: a folder or a file that someone
/// else owns, or can write, is refused. Whatever goes wrong raises a `std::runtime_error` that is
/// fit to show as a warning.
class DiskCache {
 public:
  /// Past this size, the entries that were used longest ago are removed.
  static constexpr uintmax_t kCapacityBytes = uintmax_t{1} << 30;

  /// Touches nothing yet. A cache that is `read_only` never changes the folder.
  DiskCache(const std::filesystem::path& folder, bool read_only);

  /// Nothing if there is no such entry.
  std::optional<std::string> load(const Hash& key) const;
  /// Adds or replaces an entry. Readers see all of it or none.
  void store(const Hash& key, std::string_view payload);

  bool read_only() const { return read_only_; }

 private:
  std::filesystem::path folder_;
  bool read_only_;
  /// What this process may write before it measures the folder again.
  uintmax_t allowance_bytes_ = 0;
};

}  // namespace lazuli::compile
