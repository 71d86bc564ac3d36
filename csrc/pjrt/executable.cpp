#include "pjrt/executable.h"

#include <algorithm>

#include "support/error.h"
#include "support/metrics.h"

namespace lazuli::pjrt {
namespace {

PJRT_Buffer_Type buffer_type(DType dtype) {
  switch (dtype) {
      // clang-format off
    case DType::kBool: return PJRT_Buffer_Type_PRED;
    case DType::kI8: return PJRT_Buffer_Type_S8;
    case DType::kI16: return PJRT_Buffer_Type_S16;
    case DType::kI32: return PJRT_Buffer_Type_S32;
    case DType::kI64: return PJRT_Buffer_Type_S64;
    case DType::kU8: return PJRT_Buffer_Type_U8;
    case DType::kU16: return PJRT_Buffer_Type_U16;
    case DType::kU32: return PJRT_Buffer_Type_U32;
    case DType::kU64: return PJRT_Buffer_Type_U64;
    case DType::kF16: return PJRT_Buffer_Type_F16;
    case DType::kBF16: return PJRT_Buffer_Type_BF16;
    case DType::kF32: return PJRT_Buffer_Type_F32;
    case DType::kF64: return PJRT_Buffer_Type_F64;
      // clang-format on
  }
  fail("XLA cannot take an argument of scalar type ", static_cast<int>(dtype), ".");
}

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

void await(const PJRT_Api* api, const Owned<PJRT_Event>& event) {
  PJRT_CALL(api, Event_Await, .event = event.get());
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
  await(api, own(api, copy.event));
}

}  // namespace

Executable::State::State(const Device& device, PJRT_LoadedExecutable* executable)
    : device(device),
      loaded(own(device.api, executable)),
      program(own(device.api, PJRT_CALL(device.api, LoadedExecutable_GetExecutable,
                                        .loaded_executable = executable)
                                  .executable)),
      result_count(
          PJRT_CALL(device.api, Executable_NumOutputs, .executable = program.get()).num_outputs) {}

Executable::Executable(std::unique_ptr<State> state) : state_(std::move(state)) {}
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
  PJRT_ExecuteOptions options{.struct_size = PJRT_ExecuteOptions_STRUCT_SIZE};
  PJRT_Event* done = nullptr;
  PJRT_CALL(api, LoadedExecutable_Execute, .executable = state_->loaded.get(), .options = &options,
            .argument_lists = &input_list, .num_devices = 1, .num_args = inputs.size(),
            .output_lists = &result_list, .device_complete_events = &done);
  for (PJRT_Buffer* result : results) buffers.push_back(own(api, result));
  await(api, own(api, done));

  auto result = results.begin();
  for (const Argument& argument : arguments) {
    if (argument.receives_result) deliver(api, *result++, argument);
  }
}

std::string Executable::serialize() const {
  const auto serialized =
      PJRT_CALL(state_->device.api, Executable_Serialize, .executable = state_->program.get());
  const std::unique_ptr<PJRT_SerializedExecutable, void (*)(PJRT_SerializedExecutable*)> owner(
      serialized.serialized_executable, serialized.serialized_executable_deleter);
  return {serialized.serialized_bytes, serialized.serialized_bytes_size};
}

}  // namespace lazuli::pjrt
