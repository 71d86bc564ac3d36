#include "python/replicas.h"

#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include "record/trace/collectives.h"
#include "record/trace/lockstep.h"
#include "run/collectives/channel.h"
#include "support/parallel.h"

namespace lazuli::python {
namespace {

using run::collectives::Channel;
using Kind = run::collectives::Collective::Kind;
using Tensors = std::vector<at::Tensor>;

/// DistributedDataParallel warns about a device that has no timer. Its events are only recordings
/// here, so the times between them would mean nothing.
struct NoTimer : c10d::Timer {
  std::optional<int64_t> measureDifference(Event /*start*/, Event /*end*/) override { return {}; }
};

void bind_calls(py::module_& m) {
  py::enum_<Kind>(m, "Kind")
      .value("SUM", Kind::kSum)
      .value("PRODUCT", Kind::kProduct)
      .value("MIN", Kind::kMin)
      .value("MAX", Kind::kMax)
      .value("AND", Kind::kAnd)
      .value("OR", Kind::kOr)
      .value("XOR", Kind::kXor)
      .value("BROADCAST", Kind::kBroadcast)
      .value("GATHER", Kind::kGather)
      .value("SUM_SCATTER", Kind::kSumScatter)
      .value("ALL_TO_ALL", Kind::kAllToAll);
  const auto make_call = [](Kind kind, std::string name, Tensors inputs, Tensors outputs, int root,
                            double scale) {
    return record::CollectiveCall{
        {.kind = kind, .name = std::move(name), .root = root, .scale = scale},
        std::move(inputs),
        std::move(outputs)};
  };
  py::class_<record::CollectiveCall>(m, "CollectiveCall")
      .def(py::init(make_call), py::arg("kind"), py::arg("name"), py::arg("inputs"),
           py::arg("outputs"), py::arg("root") = 0, py::arg("scale") = 1.0);
}

void bind_channels(py::module_& m) {
  const auto open = [](c10::intrusive_ptr<c10d::Backend> backend, std::vector<int> ranks,
                       std::vector<int> addresses, size_t self, int tag, bool on_devices) {
    return &Channel::open(
        {backend.release(), std::move(ranks), std::move(addresses), self, tag, on_devices});
  };
  py::class_<Channel, std::unique_ptr<Channel, py::nodelete>>(m, "Channel")
      .def(py::init(open), py::arg("backend"), py::arg("ranks"), py::arg("addresses"),
           py::arg("index"), py::arg("tag"), py::arg("on_devices") = false)
      .def("abandon", &run::collectives::abandon)
      .def("disconnect", &Channel::disconnect)
      .def("record", &record::record_collectives)
      .def("progress", [](Channel& channel) {
        const auto [reached, latest, seconds, trouble] = channel.progress();
        return std::tuple(reached, latest, seconds, trouble);
      });
}

}  // namespace

void bind_replicas(py::module_& m) {
  c10d::TimerRegistry()->Register(c10::kXLA,
                                  [](c10::Device) { return std::make_unique<NoTimer>(); });
  bind_calls(m);
  bind_channels(m);
  m.def("note_reduction", &record::lockstep::note_reduction);
  m.def("enter_optimizer", &record::lockstep::enter_optimizer);
  m.def("leave_optimizer", &record::lockstep::leave_optimizer);
  m.def("dismiss_kernel_threads", &dismiss_workers);
}

}  // namespace lazuli::python
