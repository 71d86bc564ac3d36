#include "graph/machine.h"
#include "ir/offloading.h"
#include "lower/op.h"

namespace lazuli::lower {
namespace {

LOWER(custom_call, kLibrary | kMayFail | kComplex) {
  std::vector<Type> results;
  while (op.wants(results.size())) results.push_back(op.result_type(results.size()));
  return op.builder().emit("stablehlo.custom_call", op.tensors("operands"), results,
                           {{.name = op.text("attributes")}});
}

LOWER(placed_copy, kMiniature | kComplex) {
  const ir::Builder& builder = op.builder();
  const bool is_shown = !builder.platform && !builder.is_for_loop;
  const bool offloads = builder.platform == Platform::kCuda && op.machine().has_device_memory &&
                        !builder.is_partitioned() && !op.machine().disabled.contains("offloading");
  Tensor x = op.tensor("self");
  if (!is_shown && !offloads) return x;
  return ir::place(x, op.flag("on_host") ? ir::Memory::kHost : ir::Memory::kDevice);
}

}  // namespace
}  // namespace lazuli::lower
