#include "record/trace/sharding.h"

#include <ATen/core/LegacyTypeDispatch.h>

#include <algorithm>

#include "compile/binding.h"
#include "lower/view.h"
#include "record/base/interpreter.h"
#include "record/base/modes.h"
#include "record/trace/session.h"
#include "run/device/array.h"
#include "run/host/aten_call.h"
#include "support/settings.h"

namespace lazuli::record {
namespace {

Session& session_of(const at::Tensor& tensor) {
  TORCH_CHECK_VALUE(tensor.is_xla(),
                    "Only a tensor on device \"xla\" has a sharding, but this one is on ",
                    tensor.device(), ".");
  return Session::of(tensor.storage());
}

FormPtr mark_of(const at::Tensor& tensor) {
  return session_of(tensor).locked([&](Trace&) { return cell_of(tensor).mark; });
}

void check_sharding(const Sharding& sharding, int64_t rank) {
  if (sharding.is_replicated()) return;
  const auto& [tiles, devices] = sharding;
  const auto all = std::views::iota(int64_t{0}, int64_t{device_count()});
  TORCH_CHECK_VALUE(std::ranges::is_permutation(devices, all), "A sharding must name each of the ",
                    all.size(), " devices once, but this one has ", c10::IntArrayRef(devices), ".");
  const auto fits = [&](int64_t count) { return count > 0 && count <= std::ssize(devices); };
  TORCH_CHECK_VALUE(std::ssize(tiles) == rank && std::ranges::all_of(tiles, fits) &&
                        element_count(tiles) > 0 && devices.size() % element_count(tiles) == 0,
                    "The tiles ", c10::IntArrayRef(tiles), " do not fit ", rank, " dimensions and ",
                    devices.size(), " devices.");
}

/// Gives the storage this mark, and has its present value spread so.
void respread(const c10::Storage& storage, const FormPtr& mark) {
  Session& session = Session::of(storage);
  run::ValuePtr unused_upload;
  const bool needs_a_copy = session.locked([&](Trace& trace) {
    Cell& cell = cell_of(storage);
    const FormPtr old = std::exchange(cell.mark, mark);
    if (!cell.value || (old && old->hash == mark->hash)) return false;
    if (modes::is_apart()) return true;  // Its value is in another trace.
    const run::Value& value = *cell.value;
    if (value.ticket == 0 && !value.arrival.valid() && value.error) return false;  // No data.
    if (value.ticket == run::Value::kNotLaunched && !old) {
      trace.mark(value.id, mark);
    } else if (value.trace == 0 && !value.arrival.valid() && !old) {
      unused_upload = cell.value;
    } else {
      return true;
    }
    return false;
  });
  if (needs_a_copy) {
    const at::AutoDispatchBelowADInplaceOrView untracked;
    const at::Tensor whole = device_tensor(contiguous_layout(mark->type), storage);
    whole.copy_(whole.clone());
  } else if (unused_upload) {
    run::relocate(*unused_upload, run::to_devices(run::memory_of(*unused_upload), mark,
                                                  compile::devices_behind(0)));
  }
}

}  // namespace

void mark_sharding(const at::Tensor& tensor, Sharding sharding) {
  const int device = session_of(tensor).device();
  TORCH_CHECK(settings().spmd, "Sharding needs SPMD: call torch_xla.runtime.use_spmd() first.");
  TORCH_CHECK_VALUE(device == 0, "Only a tensor on xla:0 can be sharded, not one on xla:", device,
                    ".");
  const Type type{static_cast<DType>(tensor.scalar_type()), tensor.sizes().vec()};
  TORCH_CHECK_TYPE(is_real(type.dtype), "A tensor of ", tensor.scalar_type(),
                   " cannot be sharded.");
  check_sharding(sharding, tensor.dim());
  if (tensor.numel() == 0) return;
  TORCH_CHECK_VALUE(is_whole(tensor) && tensor.is_contiguous(),
                    "Only a contiguous tensor that covers its storage can be marked.");
  respread(tensor.storage(), make_form(type, std::move(sharding)));
}

void clear_sharding(const at::Tensor& tensor) {
  const std::optional<Placement> placement = placement_of(tensor);
  if (!placement) return;
  respread(tensor.storage(), make_form(placement->form->type));
  session_of(tensor).locked([&](Trace&) { cell_of(tensor).mark = nullptr; });
}

void pass_on_mark(const at::Tensor& from, const at::Tensor& to) {
  if (!is_spmd() || !from.is_xla() || from.device() != to.device()) return;
  const FormPtr mark = mark_of(from);
  const auto dtype = static_cast<DType>(to.scalar_type());
  if (!mark || !is_real(dtype) || !is_whole(from) || from.strides() != to.strides() ||
      element_count(mark->type.shape) != to.numel()) {
    return;
  }
  session_of(to).locked(
      [&](Trace&) { cell_of(to).mark = make_form({dtype, mark->type.shape}, mark->sharding); });
}

std::optional<Placement> placement_of(const at::Tensor& tensor) {
  Session& session = session_of(tensor);
  if (!settings().spmd) return std::nullopt;
  if (FormPtr mark = mark_of(tensor)) return Placement{std::move(mark), true};
  const run::ValuePtr value = session.peek(tensor.storage());
  if (!value) return std::nullopt;
  FormPtr form = run::form_on(run::memory_of(*value), compile::devices_behind(session.device()));
  return form ? std::optional(Placement{std::move(form)}) : std::nullopt;
}

std::pair<Placement, std::vector<at::Tensor>> shards_of(const at::Tensor& tensor) {
  Session& session = session_of(tensor);
  const auto dtype = static_cast<DType>(tensor.scalar_type());
  TORCH_CHECK_TYPE(is_real(dtype), "A tensor of ", tensor.scalar_type(), " has no shards.");
  if (settings().is_dry_run) interpreter::end_dry_run("reads a tensor's shards, as a save does");
  const c10::Storage memory = run::memory_of(*session.compute(tensor.storage()));
  const auto bytes = static_cast<int64_t>(tensor.storage().nbytes());
  const Placement placement = placement_of(tensor).value_or(
      Placement{make_form(lower::storage_type(run::layout_of(tensor), bytes))});
  const c10::Storage placed =
      run::to_devices(memory, placement.form, compile::devices_behind(session.device()));
  std::vector<at::Tensor> shards;
  for (c10::Storage& shard : run::download_shards(*run::array_of(placed))) {
    shards.push_back(
        run::host_tensor(std::move(shard), contiguous_layout(placement.form->shard_type())));
  }
  return {placement, shards};
}

}  // namespace lazuli::record
