#pragma once

#include <string>
#include <variant>
#include <vector>

#include "graph/type.h"
#include "ir/opcode.h"

/// A typed form of StableHLO, which passes read and change, and which is printed last. It knows
/// nothing of ATen or PJRT. Misuse (mismatched types, a dimension out of range) raises
/// `std::logic_error` here rather than producing text that XLA rejects.
namespace lazuli::ir {

class Builder;

/// An SSA value. A default-constructed one stands for "no tensor".
class Tensor {
 public:
  Tensor() = default;
  Tensor(Builder& builder, int64_t id, Type type)
      : builder_(&builder), id_(id), type_(std::move(type)) {}

  explicit operator bool() const { return builder_ != nullptr; }
  Builder& builder() const { return *builder_; }
  /// Unique in its function. Argument `n` of the function has `~n`, and no other is negative.
  int64_t id() const { return id_; }
  const Type& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t rank() const { return std::ssize(type_.shape); }
  int64_t numel() const { return element_count(type_.shape); }
  /// A negative `dim` counts from the end.
  int64_t size(int64_t dim) const { return type_.shape.at(dim < 0 ? dim + rank() : dim); }

 private:
  Builder* builder_ = nullptr;
  int64_t id_ = 0;
  Type type_;
};

using Tensors = std::vector<Tensor>;

struct Attribute;
using Attributes = std::vector<Attribute>;

/// A 0-dim constant. `value` is a double for a float, and exact in `dtype`.
struct Constant {
  DType dtype;
  std::variant<double, int64_t> value;
};
/// `#stablehlo<precision HIGH>`
struct Enum {
  const char* kind;
  std::string_view value;
};
/// `#stablehlo.gather<offset_dims = [1], ...>`
struct Record {
  const char* kind;
  Attributes fields;
};
/// `dense<[[0, 1], [2, 3]]> : tensor<2x2xi64>`
struct Matrix {
  std::vector<Shape> rows;
};
/// An order in memory, from the innermost dimension.
struct MinorToMajor {
  Shape dims;
};
/// Batch, features and then so many dimensions of space, in a convolution's operands and result.
struct ChannelsFirst {
  int64_t space_dims;
};

struct Attribute {
  std::string_view name;  ///< empty for an item of a list
  std::variant<std::monostate, bool, int32_t, int64_t, Shape, std::string, Constant, Enum, Record,
               Matrix, MinorToMajor, ChannelsFirst, Attributes>
      value;
};

struct Operation;

struct Block {
  Tensors arguments;
  std::vector<Operation> operations;
  Tensors results;
};

struct Operation {
  Opcode opcode;
  Tensors operands, results;
  Attributes attributes;
  std::vector<Block> regions;
  std::string location;  ///< the op and the line that it comes from, if those were asked for

  template <class T>
  const T& get(std::string_view name) const {
    size_t index = 0;
    while (attributes.at(index).name != name) ++index;
    return std::get<T>(attributes[index].value);
  }
};

/// `@main`, the one function of a module.
struct Function {
  Block body;
  std::vector<Attributes> argument_attributes, result_attributes;
};

}  // namespace lazuli::ir
