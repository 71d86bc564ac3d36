#include "lower/op.h"

#include <algorithm>
#include <array>
#include <bit>

#include "lower/scope.h"
#include "support/error.h"

namespace lazuli::lower {
namespace {

using Kind = Argument::Kind;

/// 0 for bool, 1 for integers, 2 for floats, 3 for complex numbers.
int category(DType t) {
  return is_complex(t) ? 3 : is_float(t) ? 2 : static_cast<int>(is_integer(t));
}

DType promote(DType a, DType b) {
  if (a == b) return a;
  if (is_complex(a) || is_complex(b)) return complex_type(promote(part_type(a), part_type(b)));
  if (category(a) != category(b)) return category(a) > category(b) ? a : b;
  if (byte_size(a) != byte_size(b)) return byte_size(a) > byte_size(b) ? a : b;
  return is_float(a) ? DType::kF32 : DType::kI16;  // half with bfloat16; uint8 with int8
}

double to_double(int64_t bits, DType dtype) {
  return is_float(dtype) ? std::bit_cast<double>(bits) : static_cast<double>(bits);
}

/// `x` as the recorded output has it.
Tensor conform(const Tensor& x, const Layout& layout) {
  const Tensor typed = ir::convert(x, layout.dtype);
  return x.numel() == layout.numel() ? ir::reshape(typed, layout.sizes)
                                     : ir::broadcast_to(typed, layout.sizes);
}

}  // namespace

Op::Op(Scope& scope, const Node& node)
    : scope_(scope), node_(node), call_(*node.call), updates_(call_.operands.size()) {}

ir::Builder& Op::builder() const { return scope_.builder(); }

const Machine& Op::machine() const { return scope_.machine(); }

const std::string& Op::overload() const { return call_.op->overload; }

const Argument* Op::find(Name name) const {
  const Argument* found = call_.find(name);
  const bool absent = !found || found->kind == Kind::kNone || found->kind == Kind::kNoTensor;
  return absent ? nullptr : found;
}

const Argument& Op::argument(Name name) const {
  if (const Argument* found = find(name)) return *found;
  throw Unsupported(concat("it has no argument ", name));
}

bool Op::has(Name name) const { return find(name) != nullptr; }

bool Op::is_number(Name name) const { return has(name) && argument(name).is_number(); }

Tensor Op::read(const Argument& argument) {
  if (argument.kind == Kind::kTensor) {
    return scope_.read(scope_.graph().uses_of(node_)[argument.value],
                       call_.operands[argument.value]);
  }
  if (!argument.is_number()) return {};
  const NumberId id = node_.first_number + static_cast<NumberId>(argument.value);
  if (is_complex(argument.dtype) && definition_of(*call_.op).is(kComplex)) {
    const Tensor real = scope_.real_number(id);
    return ir::convert(ir::complex(real, scope_.real_number(id + 1)), argument.dtype);
  }
  if (!is_real(argument.dtype)) throw Unsupported("XLA is not used for a number's dtype");
  return ir::convert(is_float(argument.dtype) ? scope_.real_number(id) : scope_.number(id),
                     argument.dtype);
}

Tensor Op::tensor(Name name) {
  if (Tensor x = read(argument(name))) return x;
  throw Unsupported(concat(name, " is neither a tensor nor a number"));
}

Tensor Op::tensor(Name name, DType dtype) { return ir::convert(tensor(name), dtype); }

Tensor Op::operand(Name name) { return tensor(name, math_type(result_type().dtype)); }

Tensors Op::tensors(Name name) {
  Tensors list;
  for (const Argument& item : argument(name).items) list.push_back(read(item));
  return list;
}

Type Op::type(Name name) const {
  const Argument& found = argument(name);
  if (found.kind != Kind::kTensor) return {found.dtype, {}};
  return {call_.operands[found.value].dtype, call_.operands[found.value].sizes};
}

DType Op::common_dtype(std::initializer_list<Name> names) const {
  // Tensors with dimensions outrank 0-dim ones, which outrank numbers, within one category.
  std::array<std::optional<DType>, 3> tiers;
  for (const Name name : names) {
    if (!has(name)) continue;
    const Kind kind = argument(name).kind;
    auto [dtype, shape] = type(name);
    const bool is_python = kind == Kind::kNumber || kind == Kind::kWrappedNumber;
    if (is_python && is_float(dtype)) dtype = call_.default_float;
    if (is_python && is_complex(dtype)) dtype = complex_type(call_.default_float);
    auto& tier = tiers[is_python ? 2 : static_cast<size_t>(shape.empty())];
    tier = promote(tier.value_or(dtype), dtype);
  }
  std::optional<DType> common;
  for (const auto& tier : tiers) {
    if (!tier || (common && category(*tier) <= category(*common))) continue;
    common = common && is_float(*common) ? complex_type(*common) : *tier;
  }
  return common.value_or(DType::kBool);
}

std::optional<double> Op::known(Name name) {
  if (!is_number(name) || is_complex(argument(name).dtype)) return std::nullopt;
  const auto id = node_.first_number + static_cast<NumberId>(argument(name).value);
  return scope_.is_changing(id) ? std::nullopt : std::optional(constant(name));
}

double Op::constant(Name name) { return constants(name).at(0); }

std::vector<double> Op::constants(Name name) {
  const Argument& found = argument(name);
  std::vector<double> values;
  for (const Argument& item : found.kind == Kind::kList ? found.items : std::vector{found}) {
    if (!item.is_number() || !is_real(item.dtype)) throw Unsupported("no real number");
    const int64_t bits = scope_.assume(node_.first_number + static_cast<NumberId>(item.value));
    values.push_back(to_double(bits, item.dtype));
  }
  return values;
}

int64_t Op::integer(Name name) const {
  const Argument& found = argument(name);
  if (found.kind == Kind::kInteger || found.kind == Kind::kBool) return found.value;
  throw Unsupported(concat(name, " is no integer"));
}

int64_t Op::dim(Name name, int64_t rank) const {
  const int64_t dim = integer(name);
  return dim < 0 ? dim + std::max<int64_t>(rank, 1) : dim;
}

Shape Op::integers(Name name) const {
  const Argument& found = argument(name);
  if (found.kind != Kind::kList) return {integer(name)};
  Shape values;
  for (const Argument& item : found.items) values.push_back(item.value);
  return values;
}

Shape Op::integers(Name name, size_t count) const {
  const Shape values = integers(name);
  return values.size() == 1 ? Shape(count, values[0]) : values;
}

bool Op::flag(Name name) const { return has(name) && integer(name) != 0; }

const std::string& Op::text(Name name) const { return argument(name).text; }

bool Op::wants(size_t index) const {
  return index < call_.results.size() && call_.results[index] != Call::kUndefined;
}

bool Op::is_needed(size_t index) {
  return wants(index) && scope_.is_needed(node_.first_output + call_.results[index]);
}

Type Op::result_type(size_t index) const {
  if (!wants(index)) throw Unsupported(concat("it has no result ", index));
  const Layout& layout = call_.outputs[call_.results[index]].layout;
  return {layout.dtype, layout.sizes};
}

void Op::update(Name name, const Tensor& value, size_t index) {
  const Argument& found = argument(name);
  const Argument& target = found.kind == Kind::kList ? found.items.at(index) : found;
  if (target.kind == Kind::kTensor) updates_[target.value] = value;
}

void Op::require(const Tensor& condition) {
  if (node_.may_fail) scope_.require(condition);
}

void Op::lower() {
  const Tensors results = definition_of(*call_.op).lowering(*this).tensors;
  Tensors produced(call_.outputs.size());
  for (size_t i = 0; i < std::min(results.size(), call_.results.size()); ++i) {
    if (wants(i)) produced[call_.results[i]] = results[i];
  }
  const auto uses = scope_.graph().uses_of(node_);
  for (const ValueId value : Graph::outputs_of(node_)) {
    const auto& [layout, operand] = call_.outputs[value - node_.first_output];
    Tensor x = produced[value - node_.first_output];
    if (scope_.graph().values[value].bytes == 0) continue;
    if (operand == Output::kFresh) {
      if (!x) throw Unsupported("a result is missing");
      scope_.define(value, layout, conform(x, layout));
      continue;
    }
    if (!x) x = updates_[operand];
    if (!x || layout.numel() == 0) x = scope_.read(uses[operand], layout);
    scope_.write(value, uses[operand], layout, conform(x, layout));
  }
}

}  // namespace lazuli::lower
