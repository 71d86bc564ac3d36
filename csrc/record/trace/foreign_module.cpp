#include "record/trace/foreign_module.h"

#include <numeric>

#include "compile/compiler.h"
#include "record/base/interpreter.h"
#include "record/trace/session.h"
#include "run/device/array.h"
#include "run/host/aten_call.h"
#include "support/settings.h"

namespace lazuli::record {
namespace {

/// In device memory a value stays where it is put, so that weights travel once.
c10::Storage place(const at::Tensor& input, Session& session, run::Devices devices) {
  const at::Device device(at::kXLA, static_cast<c10::DeviceIndex>(session.device()));
  at::Tensor tensor = input.detach().to(device).resolve_neg();
  if (!is_whole(tensor) || !tensor.is_contiguous())
    tensor = tensor.clone(at::MemoryFormat::Contiguous);
  const run::ValuePtr value = session.compute(tensor.storage());
  const FormPtr form = make_form({static_cast<DType>(tensor.scalar_type()), tensor.sizes().vec()});
  c10::Storage placed = run::to_devices(run::memory_of(*value), form, devices);
  if (settings().device_memory && !settings().spmd) run::relocate(*value, placed);
  return placed;
}

}  // namespace

ForeignModule::ForeignModule(std::string code, pjrt::Format format)
    : code_(std::move(code)), format_(format) {
  executable_for(Session::get().device());
}

std::shared_ptr<pjrt::Executable> ForeignModule::executable_for(int device) {
  if (const auto found = executables_.find(device); found != executables_.end())
    return found->second;
  const compile::Compiled compiled = compile::request(
      code_, {.devices = {compile::client()->device_id(device)}, .format = format_});
  interpreter::wait_until([&](std::chrono::milliseconds patience) {
    return compiled.wait_for(patience) == std::future_status::ready;
  });
  return executables_[device] = compiled.get();
}

std::vector<at::Tensor> ForeignModule::operator()(const std::vector<at::Tensor>& inputs) {
  Session& session = Session::get();
  if (settings().is_dry_run) interpreter::end_dry_run("runs an exported program or an HLO module");
  const auto executable = executable_for(session.device());
  const std::vector<pjrt::Device*> devices{&compile::client()->device(session.device())};
  std::vector<c10::Storage> placed;
  std::vector<const pjrt::Executable::Shards*> arguments;
  placed.reserve(inputs.size());
  arguments.reserve(inputs.size());
  for (const at::Tensor& input : inputs) {
    arguments.push_back(
        &run::array_of(placed.emplace_back(place(input, session, devices)))->shards);
  }
  std::vector<int64_t> withheld(inputs.size());
  std::iota(withheld.begin(), withheld.end(), 0);
  std::vector<pjrt::Executable::Shards> results;
  interpreter::let_python_run([&] {
    pjrt::Completion done;
    results = executable->launch(devices, arguments, withheld, done);
    done.wait();
  });

  std::vector<at::Tensor> outputs;
  for (pjrt::Executable::Shards& result : results) {
    const FormPtr form = make_form(result[0].type());
    const c10::Storage memory = run::hold({form, devices, std::move(result)});
    session.write(outputs.emplace_back(device_tensor(contiguous_layout(form->type))).storage(),
                  settings().device_memory ? memory : run::to_host(memory));
  }
  return outputs;
}

}  // namespace lazuli::record
