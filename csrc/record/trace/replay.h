#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace lazuli::record {

class Trace;

/// The ops that a function recorded, kept so that they can be queued again without calling it.
/// Each run is a step of its own, and bypasses autograd.
class Replay {
 public:
  using Tensors = std::vector<at::Tensor>;

  /// Calls `function`, which may draw from the default generator only. There is no replay if its
  /// ops alone do not tell what it does: if it used a tensor that is not in `inputs`, moved data to
  /// or from the host, or was cut. Nor is there one inside a marked step, or in verify mode.
  static std::pair<Tensors, std::optional<Replay>> capture(
      const std::function<Tensors(const Tensors&)>& function, const Tensors& inputs);

  /// Nothing if the inputs' layouts or aliasing are not the captured ones.
  std::optional<Tensors> operator()(const Tensors& inputs) const;

 private:
  using Storages = std::vector<c10::Storage>;

  /// A tensor's layout and storage, without its data. Storages are numbered in the order in which
  /// they are met.
  struct View {
    Layout layout;
    int64_t offset;
    size_t storage;
    size_t storage_bytes;

    bool operator==(const View&) const = default;
  };

  /// The ids of a storage's value before and after the ops; `kNone` if unused, or unchanged.
  struct Contents {
    ValueId before = kNone;
    ValueId after = kNone;
  };

  /// Adds the storages that it meets to `storages`.
  static std::vector<View> describe(const Tensors& tensors, Storages& storages);
  bool find_keys(const std::vector<int64_t>& keys);
  /// False if `trace` is not empty.
  bool restore(Trace& trace, Graph& graph, const Storages& storages) const;

  int device_ = 0;
  Graph graph_;
  std::vector<View> inputs_;
  std::vector<View> results_;
  std::vector<Contents> contents_;  ///< by storage
  /// Where the graph's numbers hold random keys, in the order they were drawn.
  std::vector<NumberId> keys_;
};

}  // namespace lazuli::record
