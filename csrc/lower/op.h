#pragma once

#include <initializer_list>
#include <optional>
#include <stdexcept>
#include <string_view>

#include "ir/reduction.h"
#include "lower/registry.h"

namespace lazuli {
struct Machine;
struct Node;
}  // namespace lazuli

namespace lazuli::lower {

using ir::Tensor;
using ir::Tensors;

class Scope;

/// Thrown by a lowering that does not cover a call, which then runs as an ATen call.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// One recorded call, as its lowering sees it. Arguments go by their names in the op's schema.
///
/// Eager's CPU kernel has accepted arguments of these shapes and dtypes, so a lowering validates
/// nothing. Tensors come in their logical shape: strides, views and writes are dealt with outside.
/// Calls whose results are all empty never get here, nor complex ones unless the op is `kComplex`.
class Op {
 public:
  using Name = std::string_view;

  Op(Scope& scope, const Node& node);

  ir::Builder& builder() const;
  const Machine& machine() const;
  /// `Tensor` for `add.Tensor`; empty for the default overload.
  const std::string& overload() const;
  /// Whether this overload has that argument, and it is not None.
  bool has(Name name) const;
  /// Whether the argument is a number (a `Scalar`, a `float`, a 0-dim CPU tensor).
  bool is_number(Name name) const;

  /// A tensor or a number. Numbers are 0-dim run-time inputs: float64, int64, bool or complex.
  Tensor tensor(Name name);
  Tensor tensor(Name name, DType dtype);
  /// A tensor or a number in the type that the first result is computed in (see `math_type`).
  Tensor operand(Name name);
  /// A list of tensors or of numbers. None gives an empty `Tensor`.
  Tensors tensors(Name name);
  /// The type of a tensor argument, without reading it.
  Type type(Name name) const;
  /// The dtype that PyTorch's type promotion gives these tensors and numbers.
  DType common_dtype(std::initializer_list<Name> names) const;

  /// A number's value, unless it has been seen to change between steps. Use it only where a
  /// constant makes better code (an exponent, an `alpha` of 1): the first change costs a compile.
  std::optional<double> known(Name name);
  /// A number's value, or a list of them, compiled in. Every new value costs a compile, so this is
  /// for numbers that select an algorithm, such as the order of a norm.
  double constant(Name name);
  std::vector<double> constants(Name name);

  int64_t integer(Name name) const;
  /// An integer that names a dimension of a tensor of this rank, made non-negative.
  int64_t dim(Name name, int64_t rank) const;
  /// A list of integers or of bools, or a lone integer as a list of one.
  Shape integers(Name name) const;
  /// The same, with a list of one repeated to `count` entries, as for `int[2] stride`.
  Shape integers(Name name, size_t count) const;
  bool flag(Name name) const;
  const std::string& text(Name name) const;

  /// Whether the op defines its result number `index`, which an `output_mask` may prevent.
  bool wants(size_t index) const;
  /// Whether anything goes on to use that result.
  bool is_needed(size_t index);
  Type result_type(size_t index = 0) const;

  /// The new value of an argument (or of its element `index`) that the op writes and does not
  /// return, such as a running mean. One that gets none keeps its value.
  void update(Name name, const Tensor& value, size_t index = 0);
  /// Declares that eager raises unless all of `condition` holds. If it does not, the results are
  /// discarded and ATen raises its own error. The op must be registered with `kMayFail`.
  void require(const Tensor& condition);

  /// Runs the lowering and stores what it produced in the scope.
  void lower();

 private:
  const Argument* find(Name name) const;
  const Argument& argument(Name name) const;
  Tensor read(const Argument& argument);

  Scope& scope_;
  const Node& node_;
  const Call& call_;
  Tensors updates_;  ///< by operand
};

}  // namespace lazuli::lower
