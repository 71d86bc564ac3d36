#include "lower/scope.h"

#include "ir/control.h"
#include "ir/reduction.h"
#include "ir/sharding.h"

namespace lazuli::lower {

using ir::Tensor;

namespace {

bool is_all_zeros(const Graph& graph, ValueId value) {
  if (value == kNone) return true;
  const NodeId producer = graph.values[value].producer;
  return producer != kNone && graph.nodes[producer].call->op->family == "zero" &&
         !graph.uses_of(graph.nodes[producer])[0].reads;
}

}  // namespace

Scope::Scope(const Graph& graph, const Target& target, int64_t number_capacity)
    : graph_(graph),
      target_(target),
      numbers_(number_capacity > 0 ? builder_.argument({DType::kI64, {number_capacity}})
                                   : Tensor()) {
  if (number_capacity > 0) builder_.platform = machine().platform;
  if (!builder_.can_bitcast_float64())
    real_numbers_ = builder_.argument({DType::kF64, {number_capacity}});
}

Scope::Scope(Scope& outer, const Graph& graph, const Target& target)
    : grid(outer.grid), graph_(graph), target_(target), builder_(outer.builder_) {}

Tensor& Scope::storage(ValueId value) {
  Tensor& known = storages_[value];
  if (const Row* row = known ? nullptr : row_of(value))
    known = ir::take_row(row->stack, row->index);
  return known;
}

Tensor Scope::operand_storage(const Node& node, int operand) {
  const ValueId value = graph_.uses_of(node)[operand].value;
  partial_writes_.erase(value);
  return whole(value, graph_.values[value].bytes, node.call->operands[operand]);
}

const Scope::Row* Scope::row_of(ValueId value) const {
  const auto found = rows_.find(value);
  return found == rows_.end() ? nullptr : &found->second;
}

void Scope::apply_mark(ValueId value) {
  if (const FormPtr& mark = graph_.values[value].mark) {
    storage(value) =
        ir::constrain(reinterpret(storage(value), mark->type), grid.align(mark->sharding));
  }
}

Tensor Scope::whole(ValueId value, int64_t bytes, const Layout& layout) {
  const Type type = storage_type(layout, bytes);
  if (value == kNone) return ir::full(builder_, type, 0);
  Tensor& known = storage(value);
  if (!known) {
    known = builder_.argument(type);
    inputs_.push_back({value, known});
  }
  return known;
}

Offset Scope::offset(const Use& use) {
  if (is_changing(use.offset)) return {.moving = number(use.offset)};
  return {.fixed = assume(use.offset)};
}

Tensor Scope::read(const Use& use, const Layout& layout) {
  if (use.value == kNone || !use.reads || layout.numel() == 0) {
    return ir::full(builder_, {layout.dtype, layout.sizes}, 0);
  }
  partial_writes_.erase(use.value);
  return read_view(whole(use.value, graph_.values[use.value].bytes, layout), layout, offset(use));
}

void Scope::define(ValueId value, const Layout& layout, const Tensor& x) {
  storages_[value] = to_storage(x, layout);
}

void Scope::write(ValueId value, const Use& target, const Layout& layout, const Tensor& x) {
  const int64_t bytes = graph_.values[value].bytes;
  if (layout.covers(bytes)) return define(value, layout, x);
  if (layout.numel() == 0) {
    storages_[value] = whole(target.value, bytes, layout);
  } else if (is_all_zeros(graph_, target.value)) {
    storages_[value] = write_view_into_zeros(bytes, layout, offset(target), x);
  } else {
    const Tensor before = whole(target.value, bytes, layout);
    const PartialWrite& write = partial_writes_[value] = {layout, offset(target), x};
    storages_[value] = write_view(before, layout, write.offset, x);
  }
}

Tensor Scope::written_if_required(ValueId value, ValueId origin) {
  std::vector<const PartialWrite*> writes;
  for (; value != origin; value = graph_.previous(value)) {
    if (!partial_writes_.contains(value)) return {};
    writes.push_back(&partial_writes_.at(value));
  }
  Tensor result = storage(origin);
  for (const PartialWrite* write : std::views::reverse(writes)) {
    const auto& [layout, start, x] = *write;
    const Tensor part = ir::select(requirement_, x, read_view(result, layout, start));
    result = write_view(result, layout, start, part);
  }
  return result;
}

bool Scope::is_needed(ValueId value) {
  if (is_needed_.empty()) {
    is_needed_.resize(graph_.values.size());
    const auto note = [&](ValueId needed) { is_needed_[needed] = true; };
    for (const Node& node : graph_.nodes) graph_.for_each_read(node, note);
    for (const ValueId output : graph_.outputs) note(output);
  }
  return is_needed_[value];
}

int64_t Scope::pass(std::span<const NumberId> ids) {
  const auto [place, is_new] = places_.try_emplace(ids[0], std::ssize(passed_));
  if (is_new) passed_.insert(passed_.end(), ids.begin(), ids.end());
  return place->second;
}

Tensor Scope::passed(NumberId id, const Tensor& vector) {
  // What follows a loop is often done once for each iteration, as by an optimizer for each layer.
  if (!rows_.empty()) return ir::take_row(vector, pass({&id, 1}));
  return ir::reshape(ir::narrow(vector, 0, pass({&id, 1}), 1), {});
}

Tensor Scope::pick(std::span<const NumberId> ids, const Tensor& index, bool is_real) {
  if (!index) return is_real ? real_number(ids[0]) : number(ids[0]);
  const Tensor x =
      ir::row_at(is_real && real_numbers_ ? real_numbers_ : numbers_, index + pass(ids));
  return is_real && !real_numbers_ ? ir::bitcast(x, DType::kF64) : x;
}

Tensor Scope::number(NumberId id) { return passed(id, numbers_); }

Tensor Scope::real_number(NumberId id) {
  return real_numbers_ ? passed(id, real_numbers_) : ir::bitcast(number(id), DType::kF64);
}

int64_t Scope::assume(NumberId id) {
  assumed_.push_back(id);
  return graph_.numbers[id];
}

void Scope::require(const Tensor& condition) {
  const Tensor holds = ir::min(condition, ir::all_dims(condition));
  requirement_ = requirement_ ? requirement_ & holds : holds;
}

}  // namespace lazuli::lower
