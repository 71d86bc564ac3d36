#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "graph/layout.h"
#include "support/hash.h"

namespace lazuli {

struct Control;

/// One overload of a PyTorch op. It lives as long as the process.
struct Operator {
  std::string name;      ///< `aten::add_`
  std::string overload;  ///< `Tensor`
  std::string family;    ///< `add`: the name that its lowering goes by
  std::vector<std::string> argument_names;
  /// A rewrite has given it the work of other ops. Only a kernel of our own can run it.
  bool is_fused = false;
  /// PyTorch tags it so: each element of its result depends on one element of each operand.
  bool is_pointwise = false;
};

/// An argument, less what may change between runs of one graph: tensors' data, and numbers.
struct Argument {
  enum class Kind : uint8_t {
    kNone,
    kBool,
    kInteger,
    kText,
    kDevice,
    kList,
    kTensor,         ///< `value` indexes the call's operands
    kNoTensor,       ///< an undefined tensor
    kNumber,         ///< `value` indexes the node's numbers; a complex number takes two
    kWrappedNumber,  ///< a Python number passed for a tensor
    kScalarTensor,   ///< a 0-dim CPU tensor, held as a number
    kSeed,           ///< a generator, held as the number that seeds it
  };

  Kind kind = Kind::kNone;
  DType dtype = DType::kI64;  ///< of a number
  int64_t value = 0;
  std::string text;
  std::vector<Argument> items;

  bool is_number() const { return kind >= Kind::kNumber; }
  bool operator==(const Argument&) const = default;
};

/// A value that a call produces: a new tensor, or the next contents of an operand's storage.
struct Output {
  static constexpr int kFresh = -1;

  Layout layout;
  int operand = kFresh;

  bool operator==(const Output&) const = default;
};

/// An op with the shapes of its arguments and results. All nodes that differ only in their data
/// share one.
struct Call {
  static constexpr int kUndefined = -1;

  const Operator* op = nullptr;
  std::vector<Argument> arguments;
  std::vector<Layout> operands;
  std::vector<Output> outputs;
  /// For each tensor returned, lists flattened: its index in `outputs`, or `kUndefined`.
  std::vector<int> results;
  int number_count = 0;
  DType default_float = DType::kF32;  ///< `torch.get_default_dtype()` at the call
  /// It does more than produce its outputs: it starts a collective. It is never dropped, merged
  /// with an equal call or moved past another such call.
  bool has_effects = false;
  /// If it is a loop or a branch, what that runs. See `graph/control.h`.
  std::shared_ptr<const Control> control;
  Hash hash;
  /// The same for all calls that differ only in sizes, and agree on which of those are 0 or 1.
  Hash structure;
  /// Whatever the stage that runs calls has prepared for this one.
  mutable std::shared_ptr<const void> prepared;

  /// Null if the op has no such argument.
  const Argument* find(std::string_view name) const {
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (op->argument_names[i] == name) return &arguments[i];
    }
    return nullptr;
  }
  bool has_tensor(std::string_view name) const {
    return find(name) != nullptr && find(name)->kind == Argument::Kind::kTensor;
  }
  const Layout& operand(std::string_view name) const { return operands[find(name)->value]; }
};

/// Of its op and arguments as they now are, which `Call::hash` is not after a change.
Hash hash_arguments(const Call& call, bool with_layouts);

/// What goes into `Call::structure`.
Hash hash_structure(const Call& call);

/// Whether they are the same call, also if rewrites have made them.
bool are_equal(const Call& a, const Call& b);

}  // namespace lazuli
