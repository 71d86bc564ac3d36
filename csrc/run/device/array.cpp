#include "run/device/array.h"

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "run/host/aten_call.h"
#include "run/host/memory.h"
#include "run/host/rearranged.h"
#include "support/settings.h"

namespace lazuli::run {
namespace {

/// Buffers count themselves, but a dry run has none.
void count_dry_use(const Array& array, int64_t sign) {
  if (!array.shards.empty()) return;
  for (pjrt::Device* device : array.devices)
    pjrt::count_use(*device, sign * array.form->shard_type().bytes());
}

void delete_array(void* pointer) {
  const std::unique_ptr<Array> array(static_cast<Array*>(pointer));
  count_dry_use(*array, -1);
}

std::mutex& relocation() {
  static auto* mutex = new std::mutex;
  return *mutex;
}

at::Tensor as_tensor(const c10::Storage& memory, const Type& type) {
  return host_tensor(memory, contiguous_layout(type));
}

/// The elements that a device holds, in the whole array and in its shard, which may have padding.
std::pair<at::Tensor, at::Tensor> overlap(const Form& form, int64_t device,
                                          const c10::Storage& whole, const c10::Storage& shard) {
  at::Tensor in_whole = as_tensor(whole, form.type);
  at::Tensor in_shard = as_tensor(shard, form.shard_type());
  const Shape start = form.shard_start(device);
  for (int64_t d = 0; d < std::ssize(start); ++d) {
    in_whole = in_whole.slice(d, start[d], start[d] + in_shard.size(d));
    in_shard = in_shard.narrow(d, 0, in_whole.size(d));
  }
  return {in_whole, in_shard};
}

c10::Storage cut_shard(const Form& form, int64_t device, const c10::Storage& whole) {
  if (form.sharding.is_replicated()) return whole;
  const PlainCpu plain;
  c10::Storage shard = allocate_zeros(form.shard_type().bytes());
  const auto [from, to] = overlap(form, device, whole, shard);
  to.copy_(from);
  return shard;
}

c10::Storage download(const Array& array, size_t device) {
  c10::Storage shard = allocate(array.form->shard_type().bytes());
  array.shards[device].download(shard.mutable_data());
  return shard;
}

std::shared_ptr<const void> keep_alive(c10::Storage memory) {
  const void* data = memory.data();
  return {std::make_shared<c10::Storage>(std::move(memory)), data};
}

}  // namespace

c10::Storage hold(Array array) {
  const int64_t bytes = array.form->type.bytes();
  count_dry_use(array, 1);
  return {c10::Storage::use_byte_size_t{}, static_cast<size_t>(bytes),
          c10::DataPtr(nullptr, new Array(std::move(array)), &delete_array, c10::kXLA)};
}

c10::Storage unknown(int64_t bytes) { return hold({make_form({DType::kU8, {bytes}})}); }

const Array* array_of(const c10::Storage& memory) {
  return memory ? memory.data_ptr().cast_context<Array>(&delete_array) : nullptr;
}

bool is_spent(const c10::Storage& memory) {
  const Array* array = array_of(memory);
  return array != nullptr && std::ranges::any_of(array->shards, &pjrt::Buffer::is_spent);
}

FormPtr form_on(const c10::Storage& memory, Devices devices) {
  const Array* array = array_of(memory);
  return array != nullptr && std::ranges::equal(array->devices, devices) ? array->form : nullptr;
}

c10::Storage to_host(const c10::Storage& memory) {
  if (const Rearranged* contents = rearranged_of(memory)) return contents->plain();
  const Array* array = array_of(memory);
  if (array == nullptr) return memory;
  if (array->shards.empty()) return array->contents;
  const Form& form = *array->form;
  if (form.sharding.is_replicated()) return download(*array, 0);
  const PlainCpu plain;
  c10::Storage whole = allocate(form.type.bytes());
  std::set<Shape> done;
  for (int64_t device = 0; device < std::ssize(array->shards); ++device) {
    if (!done.insert(form.shard_start(device)).second) continue;
    const auto [to, from] = overlap(form, device, whole, download(*array, device));
    to.copy_(from);
  }
  return whole;
}

c10::Storage to_devices(const c10::Storage& memory, const FormPtr& form, Devices devices) {
  const Array* old = array_of(memory);
  const bool has_form = old != nullptr && old->form->hash == form->hash;
  if (has_form && std::ranges::equal(old->devices, devices)) return memory;
  Array array{.form = form, .devices = {devices.begin(), devices.end()}};
  if (settings().is_dry_run) {
    array.contents = to_host(memory);
    return hold(std::move(array));
  }
  if (has_form && devices.size() == 1 && old->devices.size() == 1) {
    array.shards.push_back(old->shards[0].copy_to(*devices[0]));
    return hold(std::move(array));
  }
  const c10::Storage whole = to_host(memory);
  for (int64_t i = 0; i < std::ssize(devices); ++i) {
    array.shards.push_back(pjrt::Buffer::upload(*devices[i], form->shard_type(),
                                                keep_alive(cut_shard(*form, i, whole)),
                                                /*borrows=*/!settings().device_memory));
  }
  return hold(std::move(array));
}

std::vector<c10::Storage> download_shards(const Array& array) {
  const PlainCpu plain;
  const Form& form = *array.form;
  std::vector<c10::Storage> shards;
  for (int64_t device = 0; device < std::ssize(array.shards); ++device) {
    const at::Tensor shard =
        as_tensor(shards.emplace_back(download(array, device)), form.shard_type());
    const Shape start = form.shard_start(device);
    for (int64_t d = 0; d < shard.dim(); ++d) {
      shard.slice(d, std::max<int64_t>(form.type.shape[d] - start[d], 0)).zero_();
    }
  }
  return shards;
}

c10::Storage memory_of(const Value& value) {
  const std::scoped_lock lock(relocation());
  return value.memory;
}

void relocate(Value& value, c10::Storage memory) {
  const std::scoped_lock lock(relocation());
  std::swap(value.memory, memory);
}

std::exception_ptr translated(const pjrt::Error& error) {
  if (!error.is_out_of_memory) return std::make_exception_ptr(error);
  return std::make_exception_ptr(c10::OutOfMemoryError(
      {__func__, __FILE__, __LINE__}, c10::str("Device \"xla\" is out of memory. ", error.what())));
}

}  // namespace lazuli::run
