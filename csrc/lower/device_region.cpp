#include "lower/device_region.h"

#include <algorithm>
#include <limits>
#include <unordered_map>

#include "ir/offloading.h"
#include "ir/printer.h"
#include "ir/sharding.h"
#include "lower/body.h"
#include "support/metrics.h"

namespace lazuli::lower {
namespace {

class Writer {
 public:
  Writer(const LoweredRegion& lowered, Grid grid, Safety safety)
      : lowered_(lowered),
        safety_(safety),
        grid_(std::move(grid)),
        number_count_(std::max<int64_t>(std::ssize(lowered.region.numbers), 1)),
        scope_(lowered.graph, lowered.target, number_count_) {
    scope_.builder().partitions = std::ssize(grid_.devices());
  }

  void add_parameter(ValueId value, FormPtr form) {
    const ir::Tensor& argument = arguments_.emplace_back(scope_.builder().argument(form->type));
    scope_.storage(value) = insulate(argument, form->sharding);
    if (is_partitioned()) scope_.builder().shard(argument, text_of(form->sharding));
    parameters_[value] = region_.parameters.size();
    region_.parameters.push_back({.value = value, .form = std::move(form)});
  }

  DeviceRegion finish() {
    const std::vector<Produced> outputs =
        lower_body(scope_, lowered_.nodes, lowered_.instruction, lowered_.values, grid_);
    region_.has_checks = static_cast<bool>(scope_.requirement());
    const auto replaces_input = [&](const Produced& produced) {
      return takes_buffer(produced) && is_input(produced.origin);
    };
    region_.is_gated =
        safety_.is_gated && (region_.has_checks || std::ranges::any_of(outputs, replaces_input));
    if (region_.is_gated) {
      const ir::Tensor gate = scope_.builder().argument({DType::kBool, {}});
      if (is_partitioned()) scope_.builder().shard(gate, text_of({}));
      scope_.require(gate);
    }
    for (const Produced& produced : outputs) add_result(produced);
    if (region_.has_checks) give(scope_.requirement(), Sharding());
    region_.number_forms = {make_form({DType::kI64, {number_count_}})};
    if (!scope_.builder().can_bitcast_float64())
      region_.number_forms.push_back(make_form({DType::kF64, {number_count_}}));
    region_.devices = grid_.devices();
    region_.numbers = scope_.passed_numbers();
    ir::Function function = scope_.builder().finish(results_, shardings_);
    if (const int64_t count = ir::settle_placements(function))
      metrics::counter("OffloadedValues") += count;
    region_.stablehlo = ir::to_stablehlo(function);
    return std::move(region_);
  }

 private:
  bool is_partitioned() { return scope_.builder().is_partitioned(); }

  std::string text_of(const Sharding& sharding) const {
    return ir::sharding_text(grid_.renumber(sharding));
  }

  ir::Tensor insulate(const ir::Tensor& x, const Sharding& sharding) const {
    return ir::insulate(x, grid_.renumber(sharding), grid_.align(sharding));
  }

  bool is_input(ValueId value) const { return lowered_.graph.values[value].producer == kNone; }

  /// Whether it may take the buffer of what its storage held. Behind a gate, an input's contents
  /// have to end up in an output of the graph, from where they can be given back.
  bool takes_buffer(const Produced& produced) const {
    const auto entry = parameters_.find(produced.origin);
    if (entry == parameters_.end()) return false;
    const FormPtr& mark = lowered_.graph.values[produced.value].mark;
    if (mark && mark->hash != region_.parameters[entry->second].form->hash) return false;
    if (lowered_.values[produced.origin].last_use != lowered_.instruction) return false;
    const bool is_output =
        lowered_.values[produced.value].last_use == std::numeric_limits<int32_t>::max();
    return !is_input(produced.origin) ||
           (safety_.may_replace_inputs && (is_output || !safety_.is_gated));
  }

  /// A storage keeps its form when it is written to, unless a mark says otherwise. So a loop's
  /// steps find their inputs as the step before did, and can take their buffers.
  void add_result(const Produced& produced) {
    const bool is_heir = takes_buffer(produced);
    const auto entry = parameters_.extract(produced.origin);
    DeviceRegion::Parameter* origin = entry.empty() ? nullptr : &region_.parameters[entry.mapped()];
    FormPtr form = lowered_.graph.values[produced.value].mark;
    if (!form && origin != nullptr) form = origin->form;

    ir::Tensor result = scope_.storage(produced.value);
    if (!form) {
      region_.results.push_back({produced.value, make_form(result.type()), is_partitioned()});
      return give(result, std::nullopt);
    }
    if (is_heir && origin != nullptr) {
      origin->heir = static_cast<int32_t>(results_.size());
      scope_.builder().alias(arguments_[entry.mapped()], results_.size());
      result = replacement(scope_, produced, scope_.storage(origin->value));
    }
    region_.results.push_back({produced.value, form});
    give(insulate(reinterpret(result, form->type), form->sharding), form->sharding);
  }

  void give(const ir::Tensor& result, const std::optional<Sharding>& sharding) {
    results_.push_back(result);
    shardings_.push_back(sharding && is_partitioned() ? text_of(*sharding) : "");
  }

  const LoweredRegion& lowered_;
  Safety safety_;
  Grid grid_;
  int64_t number_count_;
  Scope scope_;
  DeviceRegion region_;
  std::unordered_map<ValueId, size_t> parameters_;
  ir::Tensors arguments_, results_;
  std::vector<std::string> shardings_;
};

}  // namespace

DeviceRegion lower_device_region(const LoweredRegion& lowered, std::span<const FormPtr> forms,
                                 int64_t partitions, Safety safety) {
  std::vector<ValueId> inputs;
  std::vector<FormPtr> used;  // Those of the inputs, and then the marks.
  for (const Region::Parameter& parameter : lowered.region.parameters) {
    if (parameter.input == kNone) continue;
    FormPtr form = forms[parameter.input];
    if (!form) form = lowered.graph.values[parameter.input].mark;
    inputs.push_back(parameter.input);
    used.push_back(form ? form : make_form(parameter.type));
  }
  for (const NodeId node : lowered.nodes) {
    for (const ValueId value : Graph::outputs_of(lowered.graph.nodes[node])) {
      if (const FormPtr& mark = lowered.graph.values[value].mark) used.push_back(mark);
    }
  }
  Writer writer(lowered, Grid(partitions, used), safety);
  for (size_t i = 0; i < inputs.size(); ++i) writer.add_parameter(inputs[i], used[i]);
  return writer.finish();
}

}  // namespace lazuli::lower
