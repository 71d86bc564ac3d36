#pragma once

#include <future>
#include <memory>
#include <string>

#include "pjrt/client.h"

/// Turns StableHLO text into executables on background threads, with caches keyed by the text.
namespace lazuli::compile {

/// Holds the executable, or the compile error.
using Compiled = std::shared_future<std::shared_ptr<pjrt::Executable>>;

/// Loads the plugin. After a failure it can be called again.
void start(const pjrt::Plugin& plugin);
/// The client, or null before `start`.
const pjrt::Client* client();

/// Queues a compile, unless the same one is cached or queued. Never blocks on the compiler.
/// `CompileTime` gets one sample per real compile, before the future is ready.
Compiled request(std::string stablehlo, pjrt::Target target);

/// Gives these flags to each later request, in place of those of the last call. If XLA refuses them
/// it raises, and nothing changes.
void set_flags(pjrt::Flags flags);
/// How many programs are kept in memory, or are being compiled.
size_t cached_programs();

/// Keeps executables in `folder` too, for later processes. Raises once `request` has been called.
void use_disk_cache(const std::string& folder, bool read_only);

/// Messages for the user about the disk cache, each returned once.
std::vector<std::string> take_warnings();

/// Fails the queued compiles, for exit. Returns whether one is still running inside the plugin.
bool abandon();

}  // namespace lazuli::compile
