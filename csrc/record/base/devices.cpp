#include "record/base/devices.h"

#include <algorithm>
#include <atomic>

#include "record/base/startup.h"
#include "support/settings.h"

namespace lazuli::record {
namespace {

std::atomic<int> alias_of_first = 0;

std::optional<int> device_of_tensors(c10::ArrayRef<c10::IValue> values) {
  for (const c10::IValue& value : values) {
    if (value.isTensor() && value.toTensor().defined() && value.toTensor().is_xla()) {
      return value.toTensor().get_device();
    }
    if (!value.isList()) continue;
    if (const std::optional<int> device = device_of_tensors(value.toListRef())) return device;
  }
  return std::nullopt;
}

}  // namespace

int device_count() {
  start();
  return started_devices();
}

void check_device(int index) {
  if (index == 0) return;
  const int count = device_count();
  TORCH_CHECK(!settings().spmd, "There is no device xla:", index,
              ": under SPMD, xla:0 stands for all devices.");
  TORCH_CHECK(index > 0 && index < count, "There is no device xla:", index, ": this process has ",
              count == 1 ? "only xla:0" : c10::str("xla:0 to xla:", count - 1), ".");
}

void set_device_alias(int index) { alias_of_first = index; }

int64_t resolve_index(std::optional<int64_t> index) {
  if (!index) return current_device;
  return *index != 0 && *index == alias_of_first && started_devices() <= 1 ? 0 : *index;
}

int device_of(c10::ArrayRef<c10::IValue> arguments) {
  if (const std::optional<int> device = device_of_tensors(arguments)) return *device;
  const auto* named = std::ranges::find_if(arguments, [](const c10::IValue& value) {
    return value.isDevice() && value.toDevice().is_xla();
  });
  return named == arguments.end() ? current_device : index_of(named->toDevice());
}

}  // namespace lazuli::record
