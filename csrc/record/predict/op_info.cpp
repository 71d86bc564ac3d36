#include "record/predict/op_info.h"

#include <c10/util/flat_hash_map.h>
#include <algorithm>
#include <mutex>

namespace lazuli::record {
namespace {

bool is_built_in(const std::string& name) {
  return name.starts_with("aten::") || name.starts_with("lazuli::");
}

/// The type inside `T?`, `T[]` and `T[]?`.
c10::TypeKind innermost_kind(const c10::TypePtr& type) {
  const bool wraps = type->kind() == c10::OptionalType::Kind || type->kind() == c10::ListType::Kind;
  return wraps ? innermost_kind(type->containedType(0)) : type->kind();
}

bool needs_data(const OpInfo& info) {
  const c10::FunctionSchema& schema = info.handle.schema();
  const auto is_tensor = [](const c10::Argument& result) {
    const bool is_view = result.alias_info() != nullptr && !result.alias_info()->isWrite();
    return innermost_kind(result.type()) == c10::TensorType::Kind && !is_view;
  };
  if (!std::ranges::all_of(schema.returns(), is_tensor)) return true;
  if (schema.returns().empty() && !schema.is_mutable()) return true;  // an assertion
  // LAPACK trusts pivots, so made-up ones are not safe to probe with.
  const auto is_pivots = [](const std::string& name) { return name.ends_with("pivots"); };
  if (std::ranges::any_of(info.argument_names, is_pivots)) return true;
  // Indexing is tagged for the sake of masks, which the recorder looks for.
  if (info.index_list >= 0) return false;
  if (info.family == "_unique") return true;  // It has no tag in torch 2.11.
  // The tags are missing from `out=` overloads.
  const auto plain = c10::Dispatcher::singleton().findSchema({schema.name(), ""});
  return std::ranges::any_of(
      std::initializer_list{at::Tag::dynamic_output_shape, at::Tag::data_dependent_output},
      [&](at::Tag tag) { return info.handle.hasTag(tag) || (plain && plain->hasTag(tag)); });
}

}  // namespace

std::string family_of(const std::string& qualified_name) {
  std::string name = qualified_name.substr(qualified_name.rfind(':') + 1);
  if (name.ends_with('_') && !name.ends_with("__")) name.pop_back();
  return name;
}

metrics::Counter& fallback_counter(const Operator& op) {
  return metrics::counter(op.name.starts_with("aten::") ? "aten::" + op.family
                                                        : "aten::" + op.name);
}

OpInfo::OpInfo(const c10::OperatorHandle& op)
    : Operator{.name = op.schema().name(),
               .overload = op.schema().overload_name(),
               .family = family_of(op.schema().name()),
               .is_pointwise = op.hasTag(at::Tag::pointwise)},
      handle(op),
      definition(lower::definition_of(is_built_in(name) ? family : "")),
      fallbacks(&fallback_counter(*this)),
      is_aten(name.starts_with("aten::")) {
  identity.add(name);
  identity.add(overload);
  recorded = definition.lowering != nullptr || name.starts_with("lazuli::")
                 ? &metrics::counter("xla::" + family)
                 : fallbacks;
  const bool fills_self = name.starts_with("lazuli::") || definition.is(lower::kFillsSelf);
  const bool keeps_statistics = definition.is(lower::kKeepsStatistics);
  for (const c10::Argument& argument : op.schema().arguments()) {
    const std::string& label = argument.name();
    const c10::TypeKind kind = innermost_kind(argument.type());
    const bool is_written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    const auto position = static_cast<int>(parameters.size());
    if (label == "training") training_flag = position;
    if (is_aten && *argument.type() == *c10::ListType::ofOptionalTensors()) index_list = position;
    argument_names.push_back(label);
    parameters.push_back({
        .is_scalar = kind == c10::NumberType::Kind,
        .is_generator = kind == c10::GeneratorType::Kind,
        .is_written = is_written,
        .is_overwritten = is_written && (argument.is_out() || (fills_self && position == 0)),
        .is_statistic = keeps_statistics && label.starts_with("running_"),
        .may_be_on_cpu = !is_aten || position == index_list || label.ends_with("lengths"),
    });
  }
  is_immediate = !is_built_in(name) || needs_data(*this);
}

bool OpInfo::writes(size_t parameter, c10::ArrayRef<c10::IValue> arguments) const {
  if (!parameters[parameter].is_statistic) return parameters[parameter].is_written;
  return training_flag < 0 || arguments[training_flag].toBool();
}

std::shared_ptr<const OpInfo> info_of(const c10::OperatorHandle& op) {
  static auto* mutex = new std::mutex;
  static auto* known = new ska::flat_hash_map<const void*, std::shared_ptr<const OpInfo>>;
  const std::scoped_lock lock(*mutex);
  if (const auto found = known->find(&op.schema()); found != known->end()) return found->second;
  auto info = std::make_shared<const OpInfo>(op);
  if (is_built_in(info->name)) known->emplace(&op.schema(), info);
  return info;
}

}  // namespace lazuli::record
