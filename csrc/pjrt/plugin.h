#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace lazuli::pjrt {

using Option = std::variant<bool, int64_t, double, std::string, std::vector<int64_t>>;
using Options = std::map<std::string, Option>;

/// Where the clients of several processes leave notes for each other. Any thread may call it.
class Store {
 public:
  virtual ~Store() = default;
  virtual std::optional<std::string> find(const std::string& key) = 0;
  virtual void put(const std::string& key, const std::string& value) = 0;
};

/// XLA's debug options, by name.
using Flags = std::map<std::string, std::string>;

/// What to load, and how to create its client.
struct Plugin {
  std::string path;
  Options options;
  std::shared_ptr<Store> store;  ///< null in a lone process
  std::string advice;            ///< ends the message if it does not start
  Flags flags;                   ///< for each compile
  /// What XLA is shown as `XLA_FLAGS`. It ends the process over a mistake there.
  std::string parsed_flags;
  /// There is to be no client: `options` describe a topology, for which programs are only compiled.
  bool is_deviceless = false;
};

}  // namespace lazuli::pjrt
