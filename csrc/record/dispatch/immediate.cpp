#include "record/dispatch/immediate.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ExpandUtils.h>

#include <unordered_map>

#include "record/base/generator.h"
#include "record/base/journal.h"
#include "record/base/sparse_parts.h"
#include "record/dispatch/narrowing.h"
#include "record/predict/index_bounds.h"
#include "record/predict/invocation.h"
#include "record/trace/session.h"
#include "run/host/aten_call.h"
#include "run/host/memory.h"
#include "run/nan_finder.h"
#include "run/recovery.h"
#include "support/settings.h"

namespace lazuli::record {
namespace {

/// `value` with `function` applied to each tensor in it.
template <class Function>
c10::IValue map_tensors(c10::IValue value, const Function& function) {
  if (value.isTensor()) {
    at::Tensor tensor = std::move(value).toTensor();
    return tensor.defined() ? function(tensor) : tensor;
  }
  if (!value.isList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) list.push_back(map_tensors(item, function));
  return list;
}

/// CPU twins of an op's device tensors, which alias each other as those do.
class Mirror {
 public:
  Mirror(const OpInfo& info, int device)
      : session_(Session::get(device)),
        only_selects_(info.is_aten && info.handle.hasTag(at::Tag::dynamic_output_shape)) {}

  int device() const { return session_.device(); }

  /// A storage that will be written is copied, since its value may be shared. It must be reserved
  /// before any tensor over it is mirrored.
  void reserve_for_writing(const at::Tensor& tensor) {
    if (has_sparse_layout(tensor)) {
      const SparseParts parts = SparseParts::of(tensor);
      for (const at::Tensor& index : parts.indices) reserve_for_writing(index);
      return reserve_for_writing(parts.values);
    }
    const c10::Storage& storage = tensor.storage();
    if (memories_.contains(storage.unsafeGetStorageImpl())) return;
    memories_[storage.unsafeGetStorageImpl()] =
        run::copy_of(session_.read(storage), static_cast<int64_t>(storage.nbytes()));
  }

  at::Tensor to_host(const at::Tensor& tensor, bool is_written) {
    if (const auto known = places_.find(tensor.unsafeGetTensorImpl()); known != places_.end()) {
      twins_[known->second].is_written |= is_written;
      return twins_[known->second].host;
    }
    if (has_sparse_layout(tensor)) return sparse_to_host(tensor, is_written);
    c10::Storage& memory = memories_[tensor.storage().unsafeGetStorageImpl()];
    if (!memory)
      memory = only_selects_ ? session_.read_or_preview(tensor.storage())
                             : session_.read(tensor.storage());
    check_in_bounds(tensor);
    at::Tensor host = run::host_tensor(memory, run::layout_of(tensor), tensor.storage_offset());
    for (const void* key : std::initializer_list<const void*>{tensor.unsafeGetTensorImpl(),
                                                              host.unsafeGetTensorImpl(),
                                                              memory.unsafeGetStorageImpl()})
      places_.try_emplace(key, twins_.size());
    twins_.push_back({tensor, host, is_written});
    return host;
  }

  void write_back(explain::Label line) const {
    for (const auto& [tensor, host, is_written] : twins_) {
      if (!is_written) continue;
      if (has_sparse_layout(tensor)) {  // The twins of its parts came before it.
        parts_on_device(host, line).assign_to(tensor);
        continue;
      }
      tensor.storage().set_nbytes(host.storage().nbytes());
      if (!tensor.sizes().equals(host.sizes()) || !tensor.strides().equals(host.strides())) {
        tensor.unsafeGetTensorImpl()->set_sizes_and_strides(host.sizes(), host.strides(),
                                                            host.storage_offset());
      }
      narrow(host);
      session_.write(tensor.storage(), host.storage());
    }
  }

  at::Tensor to_device(const at::Tensor& result, explain::Label line) const {
    if (const auto same = places_.find(result.unsafeGetTensorImpl()); same != places_.end())
      return twins_[same->second].tensor;
    if (has_sparse_layout(result)) return parts_on_device(result, line).assemble();
    TORCH_CHECK_NOT_IMPLEMENTED(
        result.layout() == at::kStrided && !result.is_quantized() && !result.is_nested(),
        "Device \"xla\" does not support quantized or nested tensors.");
    Layout layout = run::layout_of(result);
    const auto alias = places_.find(result.storage().unsafeGetStorageImpl());
    if (alias != places_.end())
      return device_tensor(layout, twins_[alias->second].tensor.storage(), result.storage_offset());
    if (!layout.is_dense()) layout.strides = at::infer_dense_strides(layout.sizes, layout.strides);
    at::Tensor tensor = device_tensor(layout, device());
    c10::Storage memory = run::adopt(result, layout);
    const at::Tensor host = run::host_tensor(memory, layout);
    narrow(host);
    session_.write(tensor.storage(), std::move(memory), range_of(host),
                   std::make_shared<const explain::Origin>(explain::Origin{line, layout}));
    return tensor;
  }

 private:
  struct Twin {
    at::Tensor tensor, host;
    bool is_written;
  };

  at::Tensor sparse_to_host(const at::Tensor& tensor, bool is_written) {
    const auto mirror = [&](const at::Tensor& part) { return to_host(part, is_written); };
    at::Tensor host = SparseParts::of(tensor).map(mirror).assemble();
    places_[tensor.unsafeGetTensorImpl()] = places_[host.unsafeGetTensorImpl()] = twins_.size();
    twins_.push_back({tensor, host, is_written});
    return host;
  }

  SparseParts parts_on_device(const at::Tensor& host, explain::Label line) const {
    return SparseParts::of(host).map([&](const at::Tensor& part) { return to_device(part, line); });
  }

  Session& session_;
  /// The op has no effect that an earlier, failing op would have to prevent.
  bool only_selects_;
  std::unordered_map<const c10::StorageImpl*, c10::Storage> memories_;
  std::vector<Twin> twins_;
  /// The first twin that has a tensor, on either side, or a storage on the host.
  std::unordered_map<const void*, size_t> places_;
};

torch::jit::Stack to_host(const OpInfo& info, c10::ArrayRef<c10::IValue> arguments,
                          Mirror& mirror) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    map_tensors(arguments[i], [&](const at::Tensor& tensor) {
      if (!tensor.is_xla() || tensor.get_device() != mirror.device()) {
        check_foreign_tensor(info, i, tensor, mirror.device());
      }
      if (tensor.is_xla() && info.writes(i, arguments)) mirror.reserve_for_writing(tensor);
      return tensor;
    });
  }
  torch::jit::Stack host;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::IValue& argument = arguments[i];
    if (info.parameters[i].is_generator) {
      host.emplace_back(at::detail::createCPUGenerator(
          next_key(argument.toOptional<at::Generator>(), mirror.device())));
    } else if (argument.isDevice() && argument.toDevice().is_xla()) {
      host.emplace_back(c10::Device(c10::kCPU));
    } else {
      host.push_back(map_tensors(argument, [&](const at::Tensor& tensor) {
        return tensor.is_xla() ? mirror.to_host(tensor, info.writes(i, arguments)) : tensor;
      }));
    }
  }
  return host;
}

}  // namespace

void run_immediately(const OpInfo& info, torch::jit::Stack& stack) {
  journal::Fetch fetch(info.name);
  const auto arguments = torch::jit::last(stack, info.parameters.size());
  Mirror mirror(info, device_of(arguments));
  torch::jit::Stack host = to_host(info, arguments, mirror);
  fetch.arrived();
  const run::PlainCpu plain;
  const run::PooledKernels pooled;
  const run::Floats inputs = settings().check_nans ? run::inspect(host) : run::Floats::kNan;
  try {
    info.handle.callBoxed(host);
  } catch (const c10::Error&) {
    // A shape error has its traceback. An error in the data reads the same whenever it is found.
    if (!info.definition.is(lower::kMayFail)) throw;
    std::rethrow_exception(run::blame(info, fetch.line()));
  }
  if (inputs != run::Floats::kNan && run::inspect(host) == run::Floats::kNan) {
    run::report_nan(info, fetch.line(), inputs);
  }
  ++*info.fallbacks;
  mirror.write_back(fetch.line());
  torch::jit::drop(stack, info.parameters.size());
  for (c10::IValue& result : host) {
    stack.push_back(map_tensors(std::move(result), [&](const at::Tensor& tensor) {
      return mirror.to_device(tensor, fetch.line());
    }));
  }
}

}  // namespace lazuli::record
