// Copies to, from and within the device.

#include "record/dispatch/transfer.h"

#include <ATen/ops/empty_like.h>
#include <torch/library.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <span>

#include <ATen/ops/_local_scalar_dense_native.h>
#include "compile/binding.h"
#include "lower/view.h"
#include "record/base/journal.h"
#include "record/dispatch/narrowing.h"
#include "record/dispatch/recorder.h"
#include "record/predict/index_bounds.h"
#include "record/trace/session.h"
#include "run/device/array.h"
#include "run/device/dry_run.h"
#include "run/host/aten_call.h"
#include "run/host/memory.h"
#include "support/metrics.h"
#include "support/settings.h"

namespace lazuli::record {
namespace {

using metrics::Unit;

/// Device memory is read a whole storage at a time, so such a view is first cut out there.
bool is_small_part(const at::Tensor& tensor) {
  constexpr size_t kLarge = size_t{4} << 20;
  const size_t whole = tensor.storage().nbytes();
  return settings().device_memory && whole >= kLarge && tensor.nbytes() <= whole / 4;
}

/// Gives `use(host)` for the values of `tensor`, in memory that must not be written.
template <class Use>
auto download(const at::Tensor& tensor, const Use& use, bool waits_for_later_checks = true) {
  static auto& time = metrics::metric("TransferFromDeviceTime", Unit::kNanoseconds);
  static auto& bytes = metrics::metric("InboundData", Unit::kBytes);
  check_in_bounds(tensor);
  const at::Tensor part = is_small_part(tensor) ? tensor.detach().clone() : tensor;
  Session& session = Session::of(part.storage());
  journal::Fetch fetch(static_cast<int64_t>(part.nbytes()));
  run::ValuePtr value = waits_for_later_checks ? nullptr : session.peek(part.storage());
  if (!value) value = session.compute(part.storage());
  fetch.arrived();
  const metrics::Timer timer(time);
  bytes.add(static_cast<double>(part.nbytes()));
  const run::PlainCpu plain;
  return use(
      run::host_tensor(Session::contents_of(*value), run::layout_of(part), part.storage_offset()));
}

/// Whether this thread has uploaded the same large part of `source` in this step or the last, and
/// has not changed it since. It notes this upload for the next time.
bool is_repeated(const at::Tensor& source) {
  struct Uploaded {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;  ///< keeps its address from being reused
    int64_t offset, version, step;
  };
  constexpr size_t kLarge = size_t{64} << 10, kRemembered = 32;
  if (!source.has_storage() || source.nbytes() < kLarge || source.is_inference()) return false;
  thread_local std::deque<Uploaded> latest;
  const Uploaded upload{source.storage().getWeakStorageImpl(), source.storage_offset(),
                        source._version(), explain::step_count()};
  const bool is_known = std::ranges::any_of(latest, [&](const Uploaded& earlier) {
    return earlier.storage == upload.storage && earlier.offset == upload.offset &&
           earlier.version == upload.version && earlier.step + 1 >= upload.step;
  });
  latest.push_back(upload);
  if (latest.size() > kRemembered) latest.pop_front();
  return is_known;
}

/// Makes `memory` the whole storage of `target`, and starts it on its way there. Under SPMD it
/// waits on the host, until a mark or its first use says which device needs what.
void deliver(const at::Tensor& target, c10::Storage memory, std::optional<run::IntegerRange> range,
             explain::OriginPtr origin) {
  Session& session = Session::of(target.storage());
  const Layout layout = run::layout_of(target);
  try {
    if (settings().device_memory && settings().plan == Plan::kXla && !settings().spmd &&
        is_lowerable(layout.dtype) && layout.numel() > 0) {
      const run::Array* array = run::array_of(memory);
      memory = run::to_devices(memory,
                               array && !array->devices.empty()
                                   ? array->form
                                   : make_form(lower::storage_type(layout, layout.bytes())),
                               compile::devices_behind(session.device()));
    }
    session.write(target.storage(), std::move(memory), range, std::move(origin));
  } catch (const pjrt::Error& error) {
    std::rethrow_exception(run::translated(error));
  }
}

/// Replaces the whole storage of `target`. It is not an op of any graph.
void upload(const at::Tensor& target, const at::Tensor& source) {
  static auto& time = metrics::metric("TransferToDeviceTime", Unit::kNanoseconds);
  static auto& bytes = metrics::metric("OutboundData", Unit::kBytes);
  const metrics::Timer timer(time);
  bytes.add(static_cast<double>(target.nbytes()));
  const Layout layout = run::layout_of(target);
  const journal::Upload entry(layout, is_repeated(source));
  if (settings().is_dry_run && !run::dry_run::computes(layout.dtype, layout.bytes()))
    return deliver(target, run::unknown(layout.bytes()), {}, entry.origin());
  const at::Tensor host = run::host_tensor(run::allocate(layout.bytes()), layout);
  if (source.is_cpu() && source.layout() == at::kStrided && source.has_storage() &&
      !source._is_zerotensor() && layout.numel() > 0 && run::layout_of(source) == layout) {
    // ATen would start OpenMP threads here, which then spin on the executor's cores.
    std::memcpy(host.mutable_data_ptr(), source.const_data_ptr(), layout.bytes());
  } else {
    const run::PlainCpu plain;
    host.copy_(source);
  }
  narrow(host);
  deliver(target, host.storage(), range_of(host), entry.origin());
}

/// The same from another device, whose step it ends and waits for. Host memory is merely shared.
void carry_over(const at::Tensor& target, const at::Tensor& source) {
  static auto& bytes = metrics::metric("DeviceToDeviceData", Unit::kBytes);
  const Layout layout = run::layout_of(target);
  at::Tensor packed = source;
  if (!is_whole(source) || run::layout_of(source) != layout) {
    packed = device_tensor(layout, source.get_device()).copy_(source);
  }
  const run::ValuePtr value = Session::of(packed.storage()).compute(packed.storage());
  bytes.add(static_cast<double>(target.nbytes()));
  deliver(target, run::memory_of(*value), value->range, value->origin);
}

/// As at the end of `x[i] += y`.
bool is_same_view(const at::Tensor& a, const at::Tensor& b) {
  return a.is_alias_of(b) && a.storage_offset() == b.storage_offset() &&
         run::layout_of(a) == run::layout_of(b);
}

at::Tensor& copy_(at::Tensor& self, const at::Tensor& source, bool /*non_blocking*/) {
  if (!self.is_xla()) {
    download(source, [&](const at::Tensor& host) { self.copy_(host); });
    return self;
  }
  if (source.device() == self.device()) {
    static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("aten::copy_", "");
    torch::jit::Stack stack{self, source, false};
    if (!is_same_view(self, source)) record(op, &stack);
  } else if (is_whole(self)) {
    source.is_xla() ? carry_over(self, source) : upload(self, source);
  } else {
    copy_(self, source.to(self.options(), /*non_blocking=*/false, /*copy=*/true), false);
  }
  return self;
}

bool is_plain_on_host(const at::Tensor& x) {
  return x.is_cpu() && x.layout() == at::kStrided && !x.is_nested() && !x.is_quantized() &&
         x.is_contiguous() && !x.is_conj() && !x.is_neg();
}

/// ATen's version gives up the strides on a device that it takes to have none.
at::Tensor to_copy(const at::Tensor& self, std::optional<at::ScalarType> dtype,
                   std::optional<at::Layout> layout, std::optional<at::Device> device,
                   std::optional<bool> pin_memory, bool /*non_blocking*/,
                   std::optional<at::MemoryFormat> format) {
  TORCH_CHECK(!layout || layout == self.layout(),
              "to(options) doesn't support converting to a different layout");
  if (device && device->is_xla() && is_plain_on_host(self) && !pin_memory.value_or(false) &&
      dtype.value_or(self.scalar_type()) == self.scalar_type() &&
      format.value_or(at::MemoryFormat::Preserve) == at::MemoryFormat::Preserve) {
    at::Tensor result = device_tensor(run::layout_of(self), index_of(device));
    upload(result, self);
    return result;
  }
  at::Tensor result = at::empty_like(self, dtype, layout, device, pin_memory, format);
  return result.is_meta() ? result : copy_(result, self, false);
}

c10::Scalar item(const at::Tensor& self) {
  static auto& reads = metrics::counter("aten::_local_scalar_dense");
  TORCH_CHECK(self.numel() > 0, "_local_scalar_dense: Empty tensor not supported");
  return download(self, [](const at::Tensor& host) {
    ++reads;
    return at::native::_local_scalar_dense_cpu(host);
  });
}

void move_to_real_index(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  for (c10::IValue& argument : std::span(*stack).last(op.schema().arguments().size())) {
    if (argument.isDevice() && argument.toDevice().is_xla()) {
      argument =
          c10::Device(c10::kXLA, static_cast<c10::DeviceIndex>(index_of(argument.toDevice())));
    }
  }
  op.callBoxedForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

}  // namespace

void spare_moves_to_alias() {
  [[maybe_unused]] static const auto* const registered = [] {
    auto* library = new torch::Library(torch::Library::IMPL, "aten", {}, __FILE__, __LINE__);
    for (const char* name : {"to.device", "to.dtype_layout"}) {
      for (const auto key : {c10::DispatchKey::XLA, c10::DispatchKey::AutogradXLA}) {
        library->impl(
            name,
            torch::dispatch(key, torch::CppFunction::makeFromBoxedFunction<&move_to_real_index>()));
      }
    }
    return library;
  }();
}

at::Tensor read_only_on_host(const at::Tensor& tensor) {
  return download(tensor, [](const at::Tensor& host) { return host; });
}

at::Tensor read_launched(const at::Tensor& tensor) {
  return download(
      tensor, [](const at::Tensor& host) { return host.clone(); },
      /*waits_for_later_checks=*/false);
}

TORCH_LIBRARY_IMPL(aten, XLA, m) {
  m.impl("copy_", &copy_);
  m.impl("_to_copy", &to_copy);
  m.impl("_local_scalar_dense", &item);
}

}  // namespace lazuli::record
