#include "record/startup.h"

#include <c10/core/AutogradState.h>
#include <pthread.h>

#include <atomic>
#include <mutex>

#include "compile/compiler.h"
#include "record/interpreter.h"
#include "record/journal.h"
#include "support/error.h"
#include "support/settings.h"

namespace lazuli::record {
namespace {

std::atomic<bool> started = false;
std::atomic<bool> forked = false;

void start_process() {
  settings();
  const std::string plugin = interpreter::find_plugin();
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (started) return;
  compile::start(plugin);
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  journal::reset();
  started = true;
}

}  // namespace

void start() {
  if (forked) {
    fail(
        "Device \"xla\" cannot be used in a process that was forked after its parent began to use "
        "it. Keep the child's tensors on the CPU, fork before the first use of the device, or use "
        "the \"spawn\" start method.");
  }
  if (!started) start_process();
  // Backward only records, so autograd's device thread would add two hand-overs and nothing else.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
}

bool is_started() { return started; }

bool is_forked() { return forked; }

}  // namespace lazuli::record
