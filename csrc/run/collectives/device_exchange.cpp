#include "run/collectives/device_exchange.h"

#include <set>

#include "compile/binding.h"
#include "compile/compiler.h"
#include "ir/collective.h"
#include "ir/printer.h"
#include "run/device/array.h"
#include "support/error.h"
#include "support/metrics.h"
#include "support/settings.h"

namespace lazuli::run::collectives {
namespace {

using Kind = Collective::Kind;
using ir::Tensor;

Tensor combine(Kind kind, const Tensor& a, const Tensor& b) {
  if (kind == Kind::kSum) return a + b;
  if (kind == Kind::kProduct) return a * b;
  return kind == Kind::kMin ? ir::binary("stablehlo.minimum", a, b)
                            : ir::binary("stablehlo.maximum", a, b);
}

/// GPUs reduce neither bools nor 16-bit integers.
Tensor reduce(Kind kind, const Tensor& x, int64_t count) {
  if (x.dtype() == DType::kBool && kind != Kind::kSumScatter) {
    const bool is_any = kind == Kind::kSum || kind == Kind::kMax || kind == Kind::kOr;
    kind = is_any ? Kind::kMax : Kind::kMin;
  }
  const bool widens = !is_float(x.dtype()) && byte_size(x.dtype()) < 4;
  const Tensor terms = widens ? ir::convert(x, DType::kI32) : x;
  const Tensor total = kind == Kind::kSumScatter
                           ? ir::sum_scatter(terms, count)
                           : ir::all_reduce(terms, count, std::bind_front(combine, kind));
  return ir::convert(total, x.dtype());
}

/// A sum of bits with zeros keeps every NaN and negative zero. A TPU has no bits of a float64.
Tensor broadcast(const Tensor& x, int64_t root, int64_t count) {
  if (x.dtype() == DType::kF64 && settings().platform == Platform::kOther)
    return ir::narrow(ir::all_gather(x, count), 0, root * x.numel(), x.numel());
  const int64_t size = byte_size(x.dtype());
  const DType integer = size == 8 ? DType::kI64 : size == 4 ? DType::kI32 : DType::kI16;
  const Tensor bits = is_float(x.dtype()) ? ir::bitcast(x, integer) : x;
  const Tensor own = ir::select(ir::eq(ir::replica_id(x.builder()), root), bits, 0);
  const Tensor all = reduce(Kind::kSum, own, count);
  return is_float(x.dtype()) ? ir::bitcast(all, x.dtype()) : all;
}

Tensor exchange(const Collective& collective, const Tensor& x, int64_t count) {
  if (collective.kind == Kind::kGather) return ir::all_gather(x, count);
  if (collective.kind == Kind::kBroadcast) return broadcast(x, collective.root, count);
  Tensor total = reduce(collective.kind, x, count);
  if (collective.scale == 1) return total;
  const DType wide = is_float(x.dtype()) ? math_type(x.dtype()) : DType::kF64;
  return ir::convert(ir::convert(total, wide) * collective.scale, x.dtype());
}

}  // namespace

bool can_run_on_devices(Kind kind, DType dtype) {
  if (kind == Kind::kAnd || kind == Kind::kOr) return dtype == DType::kBool;
  return kind != Kind::kXor && kind != Kind::kAllToAll && is_real(dtype);
}

c10::Storage exchange_on_devices(const Collective& collective, const Shape& device_ids,
                                 int64_t serial, const c10::Storage& memory,
                                 pjrt::Completion& done) {
  static metrics::Counter& executed = metrics::counter("DeviceCollectives");
  if (std::set(device_ids.begin(), device_ids.end()).size() < device_ids.size()) {
    fail("Two replicas have one and the same device.");
  }
  Type flat{collective.inputs[0].dtype, {0}};
  for (const Layout& input : collective.inputs) flat.shape[0] += input.numel();
  const std::vector<pjrt::Device*> devices = compile::devices_behind(collective.device);
  FormPtr form = form_on(memory, devices);
  if (!form) form = make_form(flat);
  const c10::Storage placed = to_devices(memory, form, devices);

  ir::Builder builder;
  const Tensor own = ir::reshape(builder.argument(form->type), flat.shape);
  const Tensor result = exchange(collective, own, std::ssize(device_ids));
  const auto executable = compile::request(ir::to_stablehlo(builder.finish({result})),
                                           {.devices = device_ids, .replicas = true})
                              .get();
  const std::array arguments{&array_of(placed)->shards};
  Hash launch;
  launch.add(device_ids);
  launch.add(serial);
  auto results =
      executable->launch(devices, arguments, {}, done, static_cast<int>(launch.low() >> 33) | 1);
  ++executed;
  return hold({make_form(result.type()), devices, std::move(results[0])});
}

}  // namespace lazuli::run::collectives
