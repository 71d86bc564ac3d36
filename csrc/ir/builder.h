#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>

#include "graph/precision.h"
#include "ir/function.h"
#include "support/platform.h"

namespace lazuli::ir {

/// Makes one function. Equal sequences of calls give equal functions.
class Builder {
 public:
  /// The next argument of `@main`.
  Tensor argument(const Type& type);
  /// Makes result number `result` land in the memory of `argument`.
  void alias(const Tensor& argument, size_t result);
  /// Says how `argument` is spread over the devices, in the syntax of `ir/sharding.h`.
  void shard(const Tensor& argument, std::string sharding);
  /// The function, returning `results`. Those that have no entry in `shardings`, or an empty one,
  /// are left to the partitioner. The builder is empty afterwards.
  Function finish(const Tensors& results, std::span<const std::string> shardings = {});

  /// Checks an operation and appends it.
  Tensors emit(Opcode opcode, const Tensors& operands, const std::vector<Type>& results,
               Attributes attributes = {}, std::vector<Block> regions = {});
  /// A region for `emit`, which takes `arguments` and returns what `body` does. Only if it
  /// `captures`, as those of a `while` do, may it use values from outside.
  Block region(const std::vector<Type>& arguments,
               const std::function<Tensors(const Tensors&)>& body, bool captures = false);

  /// How the products and convolutions that follow are computed.
  struct Products {
    Precision precision = Precision::kHighest;
    /// A 16-bit float, if float32 factors may be rounded to it. Their sums are not.
    DType factors = DType::kF32;
  };
  Products& products() { return products_; }

  /// The compiler that the function is for, whose liberties the ops then guard against. There is
  /// none for an export or a loop.
  std::optional<Platform> platform;
  bool is_for_loop = false;
  bool is_for_accelerator() const { return platform && platform != Platform::kCpu; }
  /// A TPU holds a float64 as two float32s.
  bool can_bitcast_float64() const { return platform != Platform::kOther; }
  /// What `make` gives at the first call for this dtype, at the function's top level. No tensor
  /// inside a region that cannot reach it.
  Tensor hidden_zero(DType dtype, const std::function<Tensor()>& make);

  /// The number of devices. With more than one, the ops have to avoid the partitioner's faults.
  int64_t partitions = 1;
  bool is_partitioned() const { return partitions > 1; }

  /// That of the operations that follow.
  std::string location;

 private:
  struct Argument {
    int32_t aliased_result = -1;
    std::string sharding;
  };

  Tensors fresh(const std::vector<Type>& types);

  Products products_;
  std::vector<Argument> arguments_;
  std::vector<Block> blocks_{1};  ///< the function's, and then the regions that are open
  int closed_regions_ = 0;        ///< how many of those capture nothing
  std::map<DType, Tensor> hidden_zeros_;
  int64_t next_id_ = 0;
};

}  // namespace lazuli::ir
