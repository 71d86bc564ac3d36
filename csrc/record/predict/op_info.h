#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <memory>
#include <vector>

#include "graph/call.h"
#include "lower/registry.h"
#include "support/metrics.h"

namespace lazuli::record {

/// What an op's schema, tags and lowering say about how to record it.
struct OpInfo : Operator {
  struct Parameter {
    bool is_scalar = false;  ///< a `Scalar`, or a list of them
    bool is_generator = false;
    bool is_written = false;
    bool is_overwritten = false;  ///< written without being read
    bool is_statistic = false;    ///< written in training, though the schema does not say so
    bool may_be_on_cpu = false;
  };

  explicit OpInfo(const c10::OperatorHandle& op);
  bool writes(size_t parameter, c10::ArrayRef<c10::IValue> arguments) const;

  c10::OperatorHandle handle;
  /// Of its name and overload, and so the same in every process.
  Hash identity;
  std::vector<Parameter> parameters;
  const lower::Definition& definition;
  /// `xla::<op>` for an op that has a lowering, and `aten::<op>` for a fallback.
  metrics::Counter* recorded = nullptr;
  metrics::Counter* fallbacks = nullptr;
  bool is_aten = false;
  /// It must see its data now: its results' shapes depend on them, or are no tensors, or its kernel
  /// may need Python.
  bool is_immediate = false;
  int training_flag = -1;  ///< the index of the argument `training`
  int index_list = -1;     ///< the index of the argument `Tensor?[] indices`
};

/// Only ATen's ops and ours are cached: others can be unloaded.
std::shared_ptr<const OpInfo> info_of(const c10::OperatorHandle& op);

/// The name that an op's lowering goes by: `add` for `aten::add_`.
std::string family_of(const std::string& qualified_name);

/// Counts a run of this op on the CPU in place of XLA.
metrics::Counter& fallback_counter(const Operator& op);

}  // namespace lazuli::record
