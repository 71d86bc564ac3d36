#pragma once

#include <csignal>
#include <cstdint>
#include <functional>

namespace lazuli {

/// Unlike the system's numbers for threads, these are never used again.
using ThreadId = uint32_t;
constexpr ThreadId kAnyThread = 0;

ThreadId this_thread();
bool is_running(ThreadId thread);

/// Whether this thread does, as after `torch.set_flush_denormal`. Steps must not depend on that.
bool flushes_subnormals();

/// While it lives, this thread takes no asynchronous signals, and the threads that it starts never
/// will. That leaves Ctrl-C to Python's threads.
class SignalsBlocked {
 public:
  SignalsBlocked();
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked();

 private:
  sigset_t previous_{};
};

/// Runs `body` on a detached thread that takes no signals and has a stack fit for a compiler.
/// The name shows in debuggers, and has at most 15 characters.
void start_background_thread(const char* name, std::function<void()> body);

}  // namespace lazuli
