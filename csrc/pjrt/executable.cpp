#include "pjrt/executable.h"

#include <algorithm>

#include "pjrt/api.h"
#include "pjrt/protobuf.h"
#include "pjrt/shardings.h"
#include "support/error.h"
#include "support/metrics.h"

namespace lazuli::pjrt {
namespace {

Owned<PJRT_Buffer> borrow(const Device& device, const Argument& argument) {
  const Shape& shape = argument.type->shape;
  // Only mutable memory can be donated, and so receive a result.
  const auto semantics = argument.receives_result ? PJRT_HostBufferSemantics_kMutableZeroCopy
                                                  : PJRT_HostBufferSemantics_kImmutableZeroCopy;
  const auto made = PJRT_CALL(device.api, Client_BufferFromHostBuffer, .client = device.client,
                              .data = argument.data, .type = buffer_type(argument.type->dtype),
                              .dims = shape.data(), .num_dims = shape.size(),
                              .host_buffer_semantics = semantics, .device = device.handle);
  own(device.api, made.done_with_host_buffer);
  return own(device.api, made.buffer);
}

/// A plugin may decline to borrow memory, without saying so. The result is then in its own.
void deliver(const PJRT_Api* api, PJRT_Buffer* result, const Argument& receiver) {
  const auto bytes = static_cast<size_t>(receiver.type->bytes());
  if (bytes == 0) return;
  const auto found = PJRT_CALL(api, Buffer_OpaqueDeviceMemoryDataPointer, .buffer = result);
  if (found.device_memory_ptr == receiver.data) return;

  static metrics::Counter& copies = metrics::counter("CopiedResults");
  ++copies;
  const auto copy =
      PJRT_CALL(api, Buffer_ToHostBuffer, .src = result, .dst = receiver.data, .dst_size = bytes);
  await(api, copy.event);
}

}  // namespace

struct Executable::State {
  const Device& device;
  bool has_replicas = false;
  Shape places;
  Owned<PJRT_LoadedExecutable> loaded;
  Owned<PJRT_Executable> program;
  size_t result_count =
      PJRT_CALL(device.api, Executable_NumOutputs, .executable = program.get()).num_outputs;
};

Executable::Executable(const Device& device, PJRT_LoadedExecutable* executable, bool has_replicas,
                       Shape places)
    : state_(new State{device, has_replicas, std::move(places), own(device.api, executable),
                       own(device.api, PJRT_CALL(device.api, LoadedExecutable_GetExecutable,
                                                 .loaded_executable = executable)
                                           .executable)}) {}

Executable::Executable(const Device& device, PJRT_Executable* executable, Shape places)
    : state_(new State{
          .device = device, .places = std::move(places), .program = own(device.api, executable)}) {}

Executable::~Executable() = default;

void Executable::run(std::span<const Argument> arguments) const {
  const PJRT_Api* api = state_->device.api;
  const size_t receivers = std::ranges::count_if(arguments, &Argument::receives_result);
  if (receivers != state_->result_count) {
    fail("A program with ", state_->result_count, " results was given room for ", receivers, ".");
  }

  std::vector<Owned<PJRT_Buffer>> buffers;
  buffers.reserve(arguments.size() + receivers);
  std::vector<PJRT_Buffer*> inputs;
  inputs.reserve(arguments.size());
  for (const Argument& argument : arguments) {
    inputs.push_back(buffers.emplace_back(borrow(state_->device, argument)).get());
  }

  std::vector<PJRT_Buffer*> results(receivers);
  PJRT_Buffer* const* const input_list = inputs.data();
  PJRT_Buffer** const result_list = results.data();
  Extended<PJRT_ExecuteOptions> options(api, {.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE});
  PJRT_Event* done = nullptr;
  PJRT_CALL(api, LoadedExecutable_Execute, .executable = state_->loaded.get(),
            .options = &options.fields, .argument_lists = &input_list, .num_devices = 1,
            .num_args = inputs.size(), .output_lists = &result_list,
            .device_complete_events = &done);
  for (PJRT_Buffer* result : results) buffers.push_back(own(api, result));
  await(api, done);

  auto result = results.begin();
  for (const Argument& argument : arguments) {
    if (argument.receives_result) deliver(api, *result++, argument);
  }
}

std::vector<Executable::Shards> Executable::launch(std::span<Device* const> devices,
                                                   std::span<const Shards* const> arguments,
                                                   std::span<const int64_t> withheld,
                                                   Completion& done, int launch_id) const {
  const PJRT_Api* api = state_->device.api;
  const size_t result_count = state_->result_count;
  // Each device's arguments, and then room for its results.
  std::vector<std::vector<PJRT_Buffer*>> handles(devices.size());
  std::vector<PJRT_Buffer* const*> input_lists;
  std::vector<PJRT_Buffer**> result_lists;
  for (const int64_t d : state_->places) {
    for (const Shards* argument : arguments) handles[d].push_back(argument->at(d).handle_);
    handles[d].resize(arguments.size() + result_count);
    input_lists.push_back(handles[d].data());
    result_lists.push_back(handles[d].data() + arguments.size());
  }

  Extended<PJRT_ExecuteOptions> options(api, {.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE,
                                              .launch_id = launch_id,
                                              .non_donatable_input_indices = withheld.data(),
                                              .num_non_donatable_input_indices = withheld.size()});
  std::vector<PJRT_Event*> events(devices.size());
  PJRT_CALL(api, LoadedExecutable_Execute, .executable = state_->loaded.get(),
            .options = &options.fields, .argument_lists = input_lists.data(),
            .num_devices = devices.size(), .num_args = arguments.size(),
            .output_lists = result_lists.data(), .device_complete_events = events.data(),
            .execute_device = state_->has_replicas ? devices[0]->handle : nullptr);

  for (const Shards* argument : arguments) {
    for (const Buffer& buffer : *argument) buffer.forget_if_spent();
  }
  std::vector<Shards> results(result_count);
  for (size_t d = 0; d < devices.size(); ++d) {
    for (size_t i = 0; i < result_count; ++i)
      results[i].emplace_back(*devices[d], handles[d][arguments.size() + i]);
  }
  for (PJRT_Event* event : events) done.add(api, event);
  return results;
}

std::string Executable::module() const {
  const PJRT_Api* api = state_->device.api;
  Extended<PJRT_Program> program(api, {.struct_size = PJRT_Program_STRUCT_SIZE});
  const auto fetch = [&] {
    PJRT_CALL(api, Executable_OptimizedProgram, .executable = state_->program.get(),
              .program = &program.fields);
  };
  fetch();  // Without room, it only gives the size.
  std::string code(program.fields.code_size, '\0');
  program.fields.code = code.data();
  fetch();
  const std::string_view format(program.fields.format, program.fields.format_size);
  if (format == "hlo") return code;
  if (format == "hlo_with_config") return std::string(protobuf::read_bytes(code, 1).at(0));
  fail("The PJRT plugin describes a compiled program as \"", format, "\", and not as HLO.");
}

std::vector<Operation> Executable::operations() const { return read_operations(module()); }

int64_t Executable::temporary_bytes() const {
  return PJRT_CALL(state_->device.api, Executable_GetCompiledMemoryStats,
                   .executable = state_->program.get())
      .temp_size_in_bytes;
}

std::vector<Sharding> Executable::result_shardings() const {
  std::vector<Sharding> shardings = read_result_shardings(module(), state_->result_count);
  for (Sharding& sharding : shardings) {
    for (int64_t& partition : sharding.devices) partition = state_->places.at(partition);
  }
  return shardings;
}

std::string Executable::serialize() const {
  const auto serialized =
      PJRT_CALL(state_->device.api, Executable_Serialize, .executable = state_->program.get());
  const std::unique_ptr<PJRT_SerializedExecutable, void (*)(PJRT_SerializedExecutable*)> owner(
      serialized.serialized_executable, serialized.serialized_executable_deleter);
  return {serialized.serialized_bytes, serialized.serialized_bytes_size};
}

}  // namespace lazuli::pjrt
