#include "ir/cleanup.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <unordered_map>
#include <unordered_set>

namespace lazuli::ir {
namespace {

/// What a conversion or a bitcast makes of a constant, if XLA and C++ agree on that.
std::optional<Constant> folded(const Operation& op, const Constant& from) {
  const DType to = op.results[0].dtype();
  const auto* integer = std::get_if<int64_t>(&from.value);
  if (op.opcode == "stablehlo.bitcast_convert" && integer != nullptr && to == DType::kF64 &&
      byte_size(from.dtype) == 8) {
    return Constant{to, std::bit_cast<double>(*integer)};
  }
  if (op.opcode != "stablehlo.convert" || from.dtype == DType::kU64) return std::nullopt;
  const double real = std::visit([](auto x) { return static_cast<double>(x); }, from.value);
  constexpr double kExact = 0x1p53;  // Up to here a double holds each integer.
  if (integer == nullptr && is_float(to)) return Constant{to, rounded(real, to)};
  if (real != std::trunc(real) || std::abs(real) >= kExact) return std::nullopt;
  if (is_float(to)) return Constant{to, rounded(real, to)};
  const auto whole = static_cast<int64_t>(real);
  if (wrapped(whole, to) != whole || (whole < 0 && to == DType::kU64)) return std::nullopt;
  return Constant{to, whole};
}

class Simplifier {
 public:
  void simplify(Block& block) {
    for (Operation& op : block.operations) {
      substitute(op.operands);
      for (Block& region : op.regions) simplify(region);
      fold_constant(op);
      if (op.opcode == "stablehlo.reshape") join_reshapes(op);
    }
    substitute(block.results);
    std::erase_if(block.operations, [&](const Operation& op) {
      return op.results.size() == 1 && equals_.contains(op.results[0].id());
    });
  }

 private:
  void substitute(Tensors& values) {
    for (Tensor& x : values) {
      if (equals_.contains(x.id())) x = equals_[x.id()];
    }
  }

  void fold_constant(Operation& op) {
    if (op.operands.size() == 1 && constants_.contains(op.operands[0].id())) {
      if (const auto constant = folded(op, constants_.at(op.operands[0].id()))) {
        op = {"stablehlo.constant", {}, op.results, {{"value", *constant}}};
      }
    }
    if (op.opcode != "stablehlo.constant") return;
    constants_.emplace(op.results[0].id(), op.get<Constant>("value"));
  }

  void join_reshapes(Operation& op) {
    Tensor& source = op.operands[0];
    if (reshaped_.contains(source.id())) source = reshaped_[source.id()];
    (source.type() == op.results[0].type() ? equals_ : reshaped_)[op.results[0].id()] = source;
  }

  std::unordered_map<int64_t, Constant> constants_;
  std::unordered_map<int64_t, Tensor> reshaped_;  ///< what each reshape started from
  std::unordered_map<int64_t, Tensor> equals_;
};

/// Adds the values that the others read to `used`.
void remove_dead_operations(Block& block, std::unordered_set<int64_t>& used) {
  for (const Tensor& x : block.results) used.insert(x.id());
  const auto is_dead = [&](const Operation& op) {
    return std::ranges::none_of(op.results, [&](const Tensor& x) { return used.contains(x.id()); });
  };
  for (auto op = block.operations.rbegin(); op != block.operations.rend(); ++op) {
    if (is_dead(*op)) continue;
    for (const Tensor& x : op->operands) used.insert(x.id());
    for (Block& region : op->regions) remove_dead_operations(region, used);
  }
  std::erase_if(block.operations, is_dead);
}

}  // namespace

void clean_up(Function& function) {
  Simplifier().simplify(function.body);
  std::unordered_set<int64_t> used;
  remove_dead_operations(function.body, used);
}

}  // namespace lazuli::ir
