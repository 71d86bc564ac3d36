#include "ir/builder.h"

#include <algorithm>
#include <utility>

#include "ir/checker.h"
#include "ir/dims.h"

namespace lazuli::ir {
namespace {

Attributes sharded(const std::string& sharding) {
  return sharding.empty() ? Attributes() : Attributes{{"mhlo.sharding", sharding}};
}

}  // namespace

Tensor Builder::argument(const Type& type) {
  arguments_.emplace_back();
  return blocks_[0].arguments.emplace_back(*this, -std::ssize(arguments_), type);
}

void Builder::alias(const Tensor& argument, size_t result) {
  arguments_.at(~argument.id()).aliased_result = static_cast<int32_t>(result);
}

void Builder::shard(const Tensor& argument, std::string sharding) {
  arguments_.at(~argument.id()).sharding = std::move(sharding);
}

Function Builder::finish(const Tensors& results, std::span<const std::string> shardings) {
  Function function{.body = std::exchange(blocks_[0], {})};
  function.body.results = results;
  for (const Tensor& argument : function.body.arguments) {
    const auto& [result, sharding] = arguments_[~argument.id()];
    Attributes& attributes = function.argument_attributes.emplace_back(sharded(sharding));
    if (result < 0) continue;
    expect(results.at(result).type() == argument.type(),
           "a result differs in type from the argument it is aliased to");
    attributes.push_back({"tf.aliasing_output", result});
  }
  for (size_t i = 0; i < results.size(); ++i) {
    function.result_attributes.push_back(sharded(i < shardings.size() ? shardings[i] : ""));
  }
  return function;
}

Tensors Builder::fresh(const std::vector<Type>& types) {
  Tensors values;
  for (const Type& type : types) values.emplace_back(*this, next_id_++, type);
  return values;
}

Tensors Builder::emit(Opcode opcode, const Tensors& operands, const std::vector<Type>& results,
                      Attributes attributes, std::vector<Block> regions) {
  Operation op{opcode,  operands, fresh(results), std::move(attributes), std::move(regions),
               location};
  check(op);
  return blocks_.back().operations.emplace_back(std::move(op)).results;
}

Block Builder::region(const std::vector<Type>& arguments,
                      const std::function<Tensors(const Tensors&)>& body, bool captures) {
  const Tensors values = fresh(arguments);
  blocks_.push_back({.arguments = values});
  closed_regions_ += captures ? 0 : 1;
  const Tensors results = body(values);
  closed_regions_ -= captures ? 0 : 1;
  Block block = std::move(blocks_.back());
  blocks_.pop_back();
  block.results = results;
  return block;
}

Tensor Builder::hidden_zero(DType dtype, const std::function<Tensor()>& make) {
  if (closed_regions_ > 0) return {};
  if (!hidden_zeros_.contains(dtype)) {
    blocks_.emplace_back();
    hidden_zeros_[dtype] = make();
    std::ranges::move(blocks_.back().operations, std::back_inserter(blocks_[0].operations));
    blocks_.pop_back();
  }
  return hidden_zeros_[dtype];
}

}  // namespace lazuli::ir
