#include "pjrt/profiler.h"

#include "pjrt/api.h"
#include "pjrt/protobuf.h"
#include "support/error.h"
#include "support/thread.h"

namespace lazuli::pjrt {

/// The layouts of xla/backends/profiler/plugin/profiler_c_api.h, which no package ships.
namespace abi {

struct Error;

struct ErrorArgs {
  size_t size;
  void* unused;
  Error* error;
  const char* message;
  size_t message_size;
};

struct CreateArgs {
  size_t size;
  const char* options;
  size_t options_size;
  void* profiler;
};

struct Args {
  size_t size;
  void* profiler;
};

struct CollectArgs {
  size_t size;
  void* profiler;
  char* buffer;
  size_t buffer_size;
};

struct Functions {
  size_t size;
  void* unused;
  void (*destroy_error)(ErrorArgs*);
  void (*describe_error)(ErrorArgs*);
  void* code_of_error;
  Error* (*create)(CreateArgs*);
  Error* (*destroy)(Args*);
  Error* (*start)(Args*);
  Error* (*stop)(Args*);
  Error* (*collect)(CollectArgs*);
};

struct Extension {
  PJRT_Extension_Base base;
  const Functions* functions;
};

}  // namespace abi

namespace {

const abi::Functions* profiler_of(const Client& client) {
  const PJRT_Extension_Base* each = client.device(0).api->extension_start;
  while (each != nullptr && each->type != PJRT_Extension_Type_Profiler) each = each->next;
  return each != nullptr ? reinterpret_cast<const abi::Extension*>(each)->functions : nullptr;
}

std::string profile_options(int host_level, int device_level) {
  using protobuf::integer_field;
  // Field numbers, from tsl/profiler/protobuf/profiler_options.proto.
  constexpr int kHostLevel = 2, kDeviceLevel = 3, kVersion = 5, kWithPrograms = 7;
  return integer_field(kHostLevel, host_level) + integer_field(kDeviceLevel, device_level) +
         integer_field(kVersion, 1) + integer_field(kWithPrograms, 1);
}

}  // namespace

struct Profiler::Session {
  explicit Session(const abi::Functions& functions) : api(functions) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    if (is_running) discard(api.stop(&args));
    if (args.profiler != nullptr) discard(api.destroy(&args));
  }

  void discard(abi::Error* error) const {
    abi::ErrorArgs freed{.size = offsetof(abi::ErrorArgs, message), .error = error};
    if (error != nullptr) api.destroy_error(&freed);
  }

  void check(abi::Error* error) const {
    if (error == nullptr) return;
    abi::ErrorArgs described{.size = sizeof(abi::ErrorArgs), .error = error};
    api.describe_error(&described);
    const std::string message(described.message, described.message_size);
    discard(error);
    throw Error("XLA: " + message);
  }

  const abi::Functions& api;
  abi::Args args{.size = sizeof(abi::Args)};
  bool is_running = false;
};

bool Profiler::is_offered_by(const Client& client) { return profiler_of(client) != nullptr; }

Profiler::Profiler(const Client& client, int host_level, int device_level) {
  if (!is_offered_by(client)) fail("The PJRT plugin has no profiler.");
  Session& session = *(session_ = std::make_unique<Session>(*profiler_of(client)));
  const SignalsBlocked for_the_plugins_threads;
  const std::string options = profile_options(host_level, device_level);
  abi::CreateArgs created{sizeof(abi::CreateArgs), options.data(), options.size(), nullptr};
  session.check(session.api.create(&created));
  session.args.profiler = created.profiler;
  session.check(session.api.start(&session.args));
  session.is_running = true;
}

Profiler::~Profiler() = default;

std::string Profiler::stop() {
  const std::unique_ptr<Session> session = std::move(session_);
  if (!session) fail("The plugin's profiler has stopped already.");
  session->is_running = false;
  session->check(session->api.stop(&session->args));
  abi::CollectArgs data{.size = sizeof(abi::CollectArgs), .profiler = session->args.profiler};
  session->check(session->api.collect(&data));
  // XLA's plugins lend a buffer of their own. The API only promises a size, and to fill ours.
  if (data.buffer != nullptr) return {data.buffer, data.buffer_size};
  std::string space(data.buffer_size, '\0');
  data.buffer = space.data();
  session->check(session->api.collect(&data));
  return space;
}

}  // namespace lazuli::pjrt
