#pragma once

#include <c10/core/Storage.h>

#include <span>

#include "pjrt/client.h"
#include "run/host/job.h"

/// Device memory. A value's `c10::Storage` is host memory, or the handle of an `Array` or of
/// `Rearranged` contents, and who shares it keeps it from being donated, as from being written
/// over.
namespace lazuli::run {

using Devices = std::span<pjrt::Device* const>;

struct Array {
  FormPtr form;
  std::vector<pjrt::Device*> devices;
  std::vector<pjrt::Buffer> shards;  ///< one for each, or in a dry run none
  c10::Storage contents;             ///< in a dry run, on the host, if they are known
};

c10::Storage hold(Array array);
/// For a dry run: so many bytes that are not known, and are on no device.
c10::Storage unknown(int64_t bytes);
/// Null for host memory.
const Array* array_of(const c10::Storage& memory);
/// Whether it is an array that has been donated.
bool is_spent(const c10::Storage& memory);
/// Null unless it is an array on exactly these devices.
FormPtr form_on(const c10::Storage& memory, Devices devices);

// These give `memory` itself if it lies where it is wanted. An upload only starts the transfer. In
// a dry run, contents that are not known are no memory on the host.

c10::Storage to_host(const c10::Storage& memory);
c10::Storage to_devices(const c10::Storage& memory, const FormPtr& form, Devices devices);

/// What each device holds, with zeros for padding.
std::vector<c10::Storage> download_shards(const Array& array);

/// A value's memory may move between the host and the devices while another thread reads it.
c10::Storage memory_of(const Value& value);
void relocate(Value& value, c10::Storage memory);

/// The plugin's error as the exception that PyTorch has for it.
std::exception_ptr translated(const pjrt::Error& error);

}  // namespace lazuli::run
