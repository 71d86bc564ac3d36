#include "python/devices.h"

#include <ATen/dlpack.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "compile/compiler.h"
#include "python/interpreter.h"
#include "record/base/generator.h"
#include "record/base/precision.h"
#include "record/base/startup.h"
#include "record/dispatch/transfer.h"
#include "record/trace/session.h"
#include "record/trace/sharding.h"
#include "support/limits.h"
#include "support/pool.h"
#include "support/settings.h"

namespace lazuli::python {
namespace {

class TorchStore final : public pjrt::Store {
 public:
  explicit TorchStore(c10::intrusive_ptr<c10d::Store> store) : store_(std::move(store)) {}

  std::optional<std::string> find(const std::string& key) override {
    return store_->check({key}) ? std::optional(store_->get_to_str(key)) : std::nullopt;
  }
  void put(const std::string& key, const std::string& value) override { store_->set(key, value); }

 private:
  c10::intrusive_ptr<c10d::Store> store_;
};

const pjrt::Client& client() {
  record::start();
  return *compile::client();
}

/// Of a real device, also under SPMD.
int checked_index(std::optional<int> given) {
  const int index = given.value_or(record::current_device);
  TORCH_CHECK_INDEX(index >= 0 && index < record::device_count(), "There is no device ", index,
                    ": this process has ", record::device_count(), ".");
  return index;
}

int possible_index(int index) {
  TORCH_CHECK_INDEX(index >= 0 && index < kMaxDevices, "There is no device xla:", index,
                    ": a process has at most ", kMaxDevices, ".");
  return index;
}

bool is_memory_on_host() { return !record::is_started() || !settings().device_memory; }

std::tuple<int64_t, int64_t, int64_t> memory_info(std::optional<int> index) {
  const pool::Use host = pool::use();
  if (is_memory_on_host()) return {host.used, host.peak, host.limit};
  const auto [used, peak, limit] = client().memory(checked_index(index));
  return {used, peak, limit.value_or(host.limit)};
}

void bind_plugin(py::module_& m) {
  py::class_<pjrt::Plugin>(m, "Plugin")
      .def(py::init([](std::string path, pjrt::Options options, const py::object& store,
                       std::string advice, pjrt::Flags flags, std::string parsed_flags,
                       bool is_deviceless) {
             pjrt::Plugin plugin{std::move(path),   std::move(options), nullptr,
                                 std::move(advice), std::move(flags),   std::move(parsed_flags),
                                 is_deviceless};
             if (!store.is_none()) {
               plugin.store =
                   std::make_shared<TorchStore>(store.cast<c10::intrusive_ptr<c10d::Store>>());
             }
             return plugin;
           }),
           py::arg("path"), py::arg("options"), py::arg("store"), py::arg("advice"),
           py::arg("flags"), py::arg("parsed_flags"), py::arg("is_deviceless"));
  m.def("try_plugin", [](const pjrt::Plugin& plugin) { const pjrt::Client tried(plugin); });
  m.def("set_plugin_finder", &set_plugin_finder);
  m.def("platform", [] { return client().platform(); });
  m.def("api_version", [] { return client().api_version(); });
  m.def("device_kind", [] { return client().device_kind(); });
  m.def("device_count", &record::device_count);
  m.def("has_remote_devices", [] { return client().has_remote_devices(); });
  m.def("device_attributes",
        [](int index) { return client().device_attributes(checked_index(index)); });
  m.def("uses_device_memory", [] {
    record::start();
    return settings().device_memory;
  });
  m.def("product_precision", [] { return static_cast<int>(record::product_precision()); });
  m.def("choose_product_precision", [](std::optional<uint8_t> level) {
    record::choose_product_precision(level ? std::optional(Precision{*level}) : std::nullopt);
  });
}

void bind_memory(py::module_& m) {
  m.def("memory_info", &memory_info, py::arg("index") = py::none());
  m.def("reserved_memory", [](int index) {
    if (is_memory_on_host()) {
      const auto [bytes, peak] = pool::reserve();
      return std::pair(bytes, peak);
    }
    const pjrt::Client::Memory memory = client().memory(checked_index(index));
    return std::pair(memory.used, memory.peak);
  });
  m.def("reset_peak_memory", [](int index) {
    is_memory_on_host() ? pool::reset_peaks() : client().reset_peak(checked_index(index));
  });
  m.def("release_idle_memory", &pool::release_idle);
  m.def("to_read_only_dlpack", [](const at::Tensor& tensor) {
    const py::object to_dlpack = py::module_::import("torch._C").attr("_to_dlpack_versioned");
    const py::capsule capsule = to_dlpack(record::read_only_on_host(tensor));
    capsule.get_pointer<DLManagedTensorVersioned>()->flags |= DLPACK_FLAG_BITMASK_READ_ONLY;
    return capsule;
  });
}

void bind_current_device(py::module_& m) {
  m.def("current_device", [] { return record::current_device; });
  m.def("set_device", [](int index) { record::current_device = possible_index(index); });
  m.def("resolve_index", &record::resolve_index);
  m.def("set_device_alias", [](int index) {
    record::set_device_alias(index);
    if (index != 0) record::spare_moves_to_alias();
  });
  m.def(
      "default_generator",
      [](std::optional<int> index) -> at::Generator {
        return record::default_generator(possible_index(index.value_or(record::current_device)));
      },
      py::arg("index") = py::none());
  m.def("seed_all", [](const py::int_& seed) {
    const uint64_t bits = PyLong_AsUnsignedLongLongMask(seed.ptr());
    for (int index = 0; index < kMaxDevices; ++index) {
      at::Generator generator = record::default_generator(index);
      const std::scoped_lock lock(generator.mutex());
      generator.set_current_seed(bits);
    }
  });
}

void bind_sharding(py::module_& m) {
  using record::Placement;
  m.def("set_spmd", [](bool enabled) {
    if (enabled == is_spmd()) return;
    for (record::Session* session : record::Session::all()) session->reset();
    set_spmd(enabled);
  });
  m.def("is_spmd", &is_spmd);
  py::class_<Placement>(m, "Sharding")
      .def_property_readonly("shape", [](const Placement& p) { return p.form->type.shape; })
      .def_property_readonly("tiles", [](const Placement& p) { return p.form->sharding.tiles; })
      .def_property_readonly("devices", [](const Placement& p) { return p.form->sharding.devices; })
      .def_readonly("is_marked", &Placement::is_marked);
  m.def("mark_sharding", [](const at::Tensor& tensor, Shape tiles, Shape devices) {
    record::mark_sharding(tensor, {std::move(tiles), std::move(devices)});
  });
  m.def("clear_sharding", &record::clear_sharding);
  m.def("sharding_of", &record::placement_of);
  m.def("shards_of", &record::shards_of);
}

}  // namespace

void bind_devices(py::module_& m) {
  bind_plugin(m);
  bind_memory(m);
  bind_current_device(m);
  bind_sharding(m);
}

}  // namespace lazuli::python
