#pragma once

#include "lower/region.h"

namespace lazuli::lower {

/// A region for device memory, where its inputs come in given forms and its results are new
/// buffers.
///
/// Its arguments are `numbers`, in each of `number_forms`, then `parameters`. It returns `results`
/// and then, if it `has_checks`, whether they all passed.
///
/// If it `is_gated`, a last argument says whether the checks of earlier programs have passed. If
/// they have not, it acts as if one of its own had failed.
struct DeviceRegion {
  struct Parameter {
    ValueId value = kNone;
    FormPtr form;
    /// The result that takes its buffer if that is donated. Should a check fail, that result holds
    /// what the parameter did.
    int32_t heir = kNone;
  };
  struct Result {
    ValueId value = kNone;
    FormPtr form;
    bool is_free = false;  ///< the partitioner chooses its sharding, and `form` has yet to hear
  };

  std::string stablehlo;
  Shape devices;  ///< for each partition, the device that is to run it
  std::vector<FormPtr> number_forms;
  std::vector<NumberId> numbers;
  std::vector<Parameter> parameters;
  std::vector<Result> results;
  bool has_checks = false;
  bool is_gated = false;
};

/// What `lower_region` was given, and what it made.
struct LoweredRegion {
  const Graph& graph;
  std::span<const NodeId> nodes;
  int32_t instruction;
  std::span<const ValuePlan> values;
  const Target& target;
  const Region& region;
};

/// How a region keeps the graph's inputs from being lost to an error.
struct Safety {
  bool may_replace_inputs = true;  ///< no later instruction is expected to fail
  /// Nobody waits for the checks before it. So it takes a gate, if it has checks of its own or
  /// replaces an input.
  bool is_gated = false;
};

/// `forms` has, by id, those of the values that are on the devices. Any other input is to be
/// uploaded in its parameter's form.
DeviceRegion lower_device_region(const LoweredRegion& lowered, std::span<const FormPtr> forms,
                                 int64_t partitions, Safety safety);

}  // namespace lazuli::lower
