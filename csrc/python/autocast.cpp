// Other packages' ops under `autocast("xla")`. One that has a rule for the CPU, whenever that was
// registered, goes to `torch_xla._internal.autocast_rules`.

#include "python/autocast.h"

#include <ATen/ThreadLocalState.h>
#include <ATen/autocast_mode.h>
#include <pybind11/functional.h>
#include <torch/csrc/jit/python/pybind_utils.h>
#include <torch/library.h>

namespace lazuli::python {
namespace {

using c10::DispatchKey;

py::function& rule_runner() {
  static auto* runner = new py::function;
  return *runner;
}

bool has_cpu_rule(const c10::OperatorHandle& op) {
  return op.hasKernelForDispatchKey(DispatchKey::AutocastCPU) &&
         !op.isKernelFallthroughKernel(DispatchKey::AutocastCPU);
}

/// The rule runs under the CPU's autocast and nothing else: no autograd, transform or mode. Those
/// apply to what it calls, through `as_caller`.
py::object run_cpu_rule(const c10::FunctionSchema& schema, const py::list& arguments) {
  const c10::impl::ExcludeDispatchKeyGuard once(DispatchKey::AutocastXLA);
  const at::ThreadLocalState callers;
  const py::cpp_function as_caller([callers](const py::function& work) {
    const at::ThreadLocalStateGuard state(callers);
    return work();
  });

  const at::ThreadLocalStateGuard restored(callers);
  at::autocast::set_autocast_dtype(at::kCPU, at::autocast::get_autocast_dtype(at::kXLA));
  c10::impl::TorchDispatchModeTLS::set_state({});
  const c10::impl::ForceDispatchKeyGuard keys(
      c10::DispatchKeySet(DispatchKey::BackendSelect),
      c10::default_excluded_set.remove(DispatchKey::AutocastCPU) |
          c10::autograd_dispatch_keyset_with_ADInplaceOrView);
  return rule_runner()(schema.name(), schema.overload_name(), arguments, as_caller);
}

void follow_cpu_rule(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                     torch::jit::Stack* stack) {
  if (!has_cpu_rule(op) || !rule_runner()) {
    return op.redispatchBoxed(
        keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, DispatchKey::AutocastXLA),
        stack);
  }
  const py::gil_scoped_acquire gil;
  const c10::FunctionSchema& schema = op.schema();
  py::list arguments;
  for (c10::IValue& argument : torch::jit::pop(*stack, schema.arguments().size()))
    arguments.append(torch::jit::toPyObject(std::move(argument)));
  const py::object returned = run_cpu_rule(schema, arguments);
  const std::vector<c10::Argument>& returns = schema.returns();
  for (size_t i = 0; i < returns.size(); ++i) {
    const py::object result = returns.size() == 1 ? returned : py::object(returned[py::int_(i)]);
    stack->push_back(torch::jit::toIValue(result, returns[i].real_type()));
  }
}

/// ATen's ops that have no rule go past that fallback, which would box each of their calls.
void exempt_aten() {
  static auto* registrations = new std::vector<c10::RegistrationHandleRAII>;
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& op : dispatcher.getAllOpNames()) {
    if (!op.name.starts_with("aten::") ||
        dispatcher.findOp(op)->hasKernelForDispatchKey(DispatchKey::AutocastXLA))
      continue;
    registrations->push_back(dispatcher.registerImpl(
        op, DispatchKey::AutocastXLA, c10::KernelFunction::makeFallthrough(), {}, {}, ""));
  }
}

}  // namespace

TORCH_LIBRARY_IMPL(_, AutocastXLA, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<follow_cpu_rule>());
}

void bind_autocast(py::module_& m) {
  exempt_aten();
  m.def("set_autocast_rule_runner", [](py::function runner) { rule_runner() = std::move(runner); });
}

}  // namespace lazuli::python
