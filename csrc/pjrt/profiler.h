#pragma once

#include <memory>
#include <string>

#include "pjrt/client.h"

namespace lazuli::pjrt {

/// A session of the plugin's own profiler, which runs from construction on.
class Profiler {
 public:
  static bool is_offered_by(const Client& client);

  /// The levels are those of XLA's `ProfileOptions`; 0 traces nothing.
  Profiler(const Client& client, int host_level, int device_level);
  ~Profiler();

  /// Gives a serialized `XSpace`, which zero bytes may follow.
  std::string stop();

 private:
  struct Session;

  std::unique_ptr<Session> session_;
};

}  // namespace lazuli::pjrt
