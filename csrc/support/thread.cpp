#include "support/thread.h"

#include <pthread.h>

#include <memory>
#include <mutex>
#include <set>
#include <system_error>

#include <limits>
#include "support/error.h"

namespace lazuli {

namespace {

/// Never destroyed, because threads may end after `main`.
struct Threads {
  static Threads& get() {
    static auto* const instance = new Threads;
    return *instance;
  }

  std::mutex mutex;
  std::set<ThreadId> running;
  ThreadId last = kAnyThread;
};

struct Membership {
  Membership() {
    const std::scoped_lock lock(Threads::get().mutex);
    id = *Threads::get().running.insert(++Threads::get().last).first;
  }
  Membership(const Membership&) = delete;
  Membership& operator=(const Membership&) = delete;
  ~Membership() {
    const std::scoped_lock lock(Threads::get().mutex);
    Threads::get().running.erase(id);
  }

  ThreadId id;
};

}  // namespace

ThreadId this_thread() {
  thread_local const Membership membership;
  return membership.id;
}

bool is_running(ThreadId thread) {
  const std::scoped_lock lock(Threads::get().mutex);
  return Threads::get().running.contains(thread);
}

bool flushes_subnormals() {
  const volatile float smallest = std::numeric_limits<float>::min();
  return smallest / 2 == 0;
}

SignalsBlocked::SignalsBlocked() {
  sigset_t blocked;
  sigfillset(&blocked);
  // A fault must still reach its handler, which prints where it happened.
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_BLOCK, &blocked, &previous_);
}

SignalsBlocked::~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }

void start_background_thread(const char* name, std::function<void()> body) {
  using Body = std::function<void()>;
  constexpr size_t kStackBytes = size_t{256} << 20;
  const auto call = [](void* function) -> void* {
    (*std::unique_ptr<Body>(static_cast<Body*>(function)))();
    return nullptr;
  };

  const SignalsBlocked blocked;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_t thread{};
  const int error = pthread_create(&thread, &attributes, call, new Body(std::move(body)));
  pthread_attr_destroy(&attributes);
  if (error != 0) fail("Cannot start thread ", name, ": ", std::generic_category().message(error));
  pthread_setname_np(thread, name);
  pthread_detach(thread);
}

}  // namespace lazuli
