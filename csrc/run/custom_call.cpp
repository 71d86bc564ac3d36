#include "run/custom_call.h"

#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include "compile/compiler.h"
#include "run/device/array.h"
#include "support/error.h"

namespace lazuli::run {
namespace {

thread_local bool skips_custom_calls = false;

/// Outside a region, the call is a program of its own.
void run_alone(std::string_view program, at::TensorList operands, at::TensorList results) {
  const pjrt::Client& client = *compile::client();
  if (client.is_deviceless()) fail("A dry run cannot run a custom call.");
  const auto executable =
      compile::request(std::string(program), {.devices = {client.device_id(0)}}).get();
  const std::array devices{&client.device(0)};
  std::vector<c10::Storage> placed;
  std::vector<const pjrt::Executable::Shards*> arguments;
  for (const at::Tensor& x : operands) {
    const FormPtr form = make_form({static_cast<DType>(x.scalar_type()), x.sizes().vec()});
    placed.push_back(to_devices(x.new_empty(x.sizes()).copy_(x).storage(), form, devices));
    arguments.push_back(&array_of(placed.back())->shards);
  }
  pjrt::Completion done;
  const auto buffers = executable->launch(devices, arguments, {}, done);
  done.wait();
  for (size_t i = 0; i < results.size(); ++i) buffers.at(i)[0].download(results[i].data_ptr());
}

std::vector<at::Tensor> custom_call(at::TensorList operands, at::TensorList examples,
                                    std::string_view /*attributes*/, std::string_view program) {
  std::vector<at::Tensor> results;
  for (const at::Tensor& x : examples) results.push_back(x.new_empty(x.sizes()));
  if (!skips_custom_calls) run_alone(program, operands, results);
  return results;
}

}  // namespace

SkippedCustomCalls::SkippedCustomCalls() { skips_custom_calls = true; }
SkippedCustomCalls::~SkippedCustomCalls() { skips_custom_calls = false; }

TORCH_LIBRARY_FRAGMENT(lazuli, m) {
  // A `stablehlo.custom_call` with results like the `examples`. `attributes` are its entries in
  // MLIR, and `program` is a module that holds nothing else.
  m.def(
      "custom_call(Tensor[] operands, Tensor[] examples, str attributes, str program)"
      " -> Tensor[]",
      torch::dispatch(c10::DispatchKey::CPU, &custom_call));
  // A copy, which a GPU may keep in the host's memory until it is placed on the device again.
  m.def("placed_copy(Tensor self, bool on_host) -> Tensor",
        torch::dispatch(c10::DispatchKey::CPU,
                        [](const at::Tensor& x, bool /*on_host*/) { return x.clone(); }));
}

}  // namespace lazuli::run
