#include "ir/checker.h"

#include <algorithm>
#include <unordered_map>

#include "ir/dims.h"

namespace lazuli::ir {
namespace {

bool has_right_types(const Operation& op) {
  if (op.opcode.typing() == Typing::kOther) return true;
  if (op.results.size() != 1) return false;
  const Type& result = op.results[0].type();
  const Type mask{DType::kBool, result.shape};
  const auto takes = [&](const std::vector<Type>& types) {
    return std::ranges::equal(op.operands, types, {}, &Tensor::type);
  };
  if (op.operands.empty()) return op.opcode.typing() == Typing::kSource;
  const Type first{op.operands[0].dtype(), result.shape};
  switch (op.opcode.typing()) {
    using enum Typing;
      // clang-format off
    case kUnary: return takes({result});
    case kBinary: return takes({result, result});
    case kTernary: return takes({result, result, result});
    case kComparison: return takes({first, first}) && result == mask;
    case kSelection: return takes({mask, result, result});
    case kConversion: return takes({first});
    case kMovement: return first == result;
    default: return false;
      // clang-format on
  }
}

using Defined = std::unordered_map<int64_t, const Type*>;

void check_block(const Block& block, Defined& defined) {
  std::vector<int64_t> own;
  const auto define = [&](const Tensor& x) {
    expect(defined.emplace(x.id(), &x.type()).second, "a value is defined twice");
    own.push_back(x.id());
  };
  const auto use = [&](const Tensor& x) {
    expect(x && defined.contains(x.id()) && *defined[x.id()] == x.type(),
           "a value is used where it is not defined");
  };
  std::ranges::for_each(block.arguments, define);
  for (const Operation& op : block.operations) {
    check(op);
    std::ranges::for_each(op.operands, use);
    for (const Block& region : op.regions) check_block(region, defined);
    std::ranges::for_each(op.results, define);
  }
  std::ranges::for_each(block.results, use);
  for (const int64_t id : own) defined.erase(id);
}

}  // namespace

void check(const Operation& op) {
  for (const Tensor& x : op.operands) expect(bool(x), "an operand is missing");
  for (const Tensor& x : op.results) {
    expect(is_lowerable(x.dtype()), "this dtype cannot be lowered");
    expect(std::ranges::all_of(x.shape(), [](int64_t n) { return n >= 0; }), "a size is negative");
  }
  if (has_right_types(op)) return;
  expect(false, (std::string(op.opcode.name()) + " does not take these types").c_str());
}

void check(const Function& function) {
  Defined defined;
  check_block(function.body, defined);
}

}  // namespace lazuli::ir
