#include "record/base/startup.h"

#include <c10/core/AutogradState.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "compile/compiler.h"
#include "compile/cudnn_check.h"
#include "lower/attention.h"
#include "plan/planner.h"
#include "record/base/interpreter.h"
#include "record/base/journal.h"
#include "support/error.h"
#include "support/limits.h"
#include "support/settings.h"

namespace lazuli::record {
namespace {

std::atomic<int> devices = 0;
std::atomic<bool> forked = false;

void start_process() {
  plan::check_disabled(Machine::current());
  const pjrt::Plugin plugin = interpreter::find_plugin();
  // A client that joins other processes waits for them. Any other keeps the GIL, since it changes
  // the environment for a moment.
  plugin.store ? interpreter::let_python_run([&] { compile::start(plugin); })
               : compile::start(plugin);
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (is_started()) return;
  set_platform(compile::client()->compiler(), compile::client()->is_deviceless());
  lower::trust_cudnn_attention_if(compile::check_cudnn_attention);
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  journal::reset();
  devices = std::min(compile::client()->device_count(), kMaxDevices);
}

}  // namespace

void start() {
  if (forked) {
    fail(
        "Device \"xla\" cannot be used in a process that was forked after its parent began to use "
        "it. Keep the child's tensors on the CPU, fork before the first use of the device, or use "
        "the \"spawn\" start method.");
  }
  if (!is_started()) start_process();
  // Backward only records, so autograd's device thread would add two hand-overs and nothing else.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
}

bool is_started() { return devices > 0; }

int started_devices() { return devices; }

bool is_forked() { return forked; }

}  // namespace lazuli::record
