#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/type.h"

/// The PJRT C API, and nothing of ATen. Every PJRT error becomes a `std::runtime_error`.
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

class Executable {
 public:
  struct State;
  explicit Executable(std::unique_ptr<State> state);
  ~Executable();

  /// Runs to completion, copying nothing. The n-th result must be aliased to the n-th argument
  /// that receives one. Arguments that receive none may share memory.
  void run(std::span<const Argument> arguments) const;
  std::string serialize() const;

 private:
  std::unique_ptr<State> state_;
};

/// A plugin and its one client. It is never unloaded. All members are thread-safe.
class Client {
 public:
  /// Raises an error that says what to do if the file is missing or no usable plugin.
  explicit Client(const std::string& plugin_path);
  ~Client();

  std::shared_ptr<Executable> compile(std::string_view stablehlo, Threads threads) const;
  std::shared_ptr<Executable> deserialize(std::string_view bytes) const;

  std::string platform() const;
  std::string device_kind() const;
  /// Differs whenever a serialized executable might not be valid here.
  std::string fingerprint() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lazuli::pjrt
