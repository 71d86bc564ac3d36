#pragma once

#include <functional>
#include <initializer_list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/precision.h"
#include "graph/type.h"
#include "support/platform.h"

/// Writes StableHLO text. It knows nothing of ATen or PJRT. Misuse (mismatched types, a dimension
/// out of range) raises `std::logic_error` here rather than producing text that XLA rejects.
namespace lazuli::ir {

class Builder;

/// An SSA value of the function being written. A default-constructed one stands for "no tensor".
class Tensor {
 public:
  Tensor() = default;
  Tensor(Builder& builder, std::string name, Type type)
      : builder_(&builder), name_(std::move(name)), type_(std::move(type)) {}

  explicit operator bool() const { return builder_ != nullptr; }
  Builder& builder() const { return *builder_; }
  const std::string& name() const { return name_; }
  const Type& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t rank() const { return std::ssize(type_.shape); }
  int64_t numel() const { return element_count(type_.shape); }
  /// A negative `dim` counts from the end.
  int64_t size(int64_t dim) const { return type_.shape.at(dim < 0 ? dim + rank() : dim); }

 private:
  Builder* builder_ = nullptr;
  std::string name_;
  Type type_;
};

using Tensors = std::vector<Tensor>;

/// One module with one function, `@main`. Equal sequences of calls give equal text.
class Builder {
 public:
  /// The next argument of `@main`.
  Tensor argument(const Type& type);
  /// Makes result number `result` land in the memory of `argument`.
  void alias(const Tensor& argument, size_t result);
  /// Says how `argument` is spread over the devices, in the syntax of `ir/sharding.h`.
  void shard(const Tensor& argument, std::string sharding);
  /// The text of the module, with `@main` returning `results`. Those that have no entry in
  /// `shardings`, or an empty one, are left to the partitioner.
  std::string finish(const Tensors& results, std::span<const std::string> shardings = {}) const;

  /// How the products and convolutions that follow are computed.
  struct Products {
    Precision precision = Precision::kHighest;
    /// A 16-bit float, if float32 factors may be rounded to it. Their sums are not.
    DType factors = DType::kF32;
  };
  Products& products() { return products_; }

  /// The compiler that the text is for, whose liberties the ops then guard against. There is none
  /// for an export or a loop.
  std::optional<Platform> platform;
  bool is_for_accelerator() const { return platform && platform != Platform::kCpu; }
  /// A -0 that XLA cannot see, made at its first use. None inside a region, which cannot reach it.
  Tensor* hidden_zero(DType dtype) { return depth_ == 0 ? &hidden_zeros_[dtype] : nullptr; }

  /// The number of devices. With more than one, the ops have to avoid the partitioner's faults.
  int64_t partitions = 1;
  bool is_partitioned() const { return partitions > 1; }

  /// Appends `stablehlo.add` or the like in MLIR's generic form. `attributes` goes between braces.
  Tensors emit(std::string_view op, const Tensors& operands, const std::vector<Type>& results,
               std::string_view attributes = {}, const std::vector<std::string>& regions = {});
  /// The text of a region for `emit`, whose block takes `arguments` and returns what `body` does.
  std::string region(const std::vector<Type>& arguments,
                     const std::function<Tensors(const Tensors&)>& body);

  struct Emitted {
    std::string_view name;
    const Tensors& operands;
    const Tensors& results;
    std::string_view attributes;
  };
  /// From now on `emit` tells `observer` of each op, and writes no text.
  void observe(std::function<void(const Emitted&)> observer) { observer_ = std::move(observer); }
  bool is_observed() const { return static_cast<bool>(observer_); }

 private:
  struct Argument {
    Tensor tensor;
    int64_t aliased_result = -1;
    std::string sharding;
  };

  Argument& find(const Tensor& argument);

  Products products_;
  std::vector<Argument> arguments_;
  std::string body_;
  std::function<void(const Emitted&)> observer_;
  std::map<DType, Tensor> hidden_zeros_;
  int depth_ = 0;  ///< of regions
  int64_t next_name_ = 0;
};

}  // namespace lazuli::ir
