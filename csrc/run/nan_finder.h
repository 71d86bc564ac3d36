#pragma once

#include <ATen/core/ivalue.h>

#include <span>
#include <string>
#include <unordered_map>

#include "run/frame.h"

/// `LAZULI_CHECK_NANS`. An op is to blame if there is a NaN among its results, and none among the
/// tensors and numbers that it reads.
namespace lazuli::run {

/// The worst that some floats hold.
enum class Floats : uint8_t { kFinite, kInfinite, kNan };

/// Of the CPU tensors and the numbers among an op's arguments or results.
Floats inspect(c10::ArrayRef<c10::IValue> values);

/// Raises the error for an op that made a NaN from `inputs`. `infinity` says where theirs arose.
[[noreturn]] void report_nan(const Operator& op, const std::string* line, Floats inputs,
                             const std::string& infinity = {});

/// Runs the nodes of one graph, and raises at the first that is to blame.
class NanFinder {
 public:
  NanFinder(const Graph& graph, Frame& frame) : graph_(graph), frame_(frame) {}
  void run(const Node& node);

 private:
  Floats inspect_numbers(const Node& node, std::span<const Argument> arguments) const;
  Floats inspect_value(ValueId value, const Layout& layout, int64_t offset);

  const Graph& graph_;
  Frame& frame_;
  /// For a value that holds an infinity, the op that first made one from finite inputs.
  std::unordered_map<ValueId, const Node*> overflows_;
};

}  // namespace lazuli::run
