#include "lower/formula.h"

#include <algorithm>
#include <bit>
#include <map>

#include "ir/elementwise.h"
#include "lower/op.h"
#include "lower/scope.h"

namespace lazuli::lower {
namespace {

bool is_element(DType dtype) { return dtype == DType::kF32 || dtype == DType::kBool; }

/// Has a lowering take each operand and number from an op that names it.
class FormulaScope : public Scope {
 public:
  FormulaScope(const Graph& graph, const Node& node, const Target& target)
      : Scope(graph, target, 0), node_(node), results_(node.call->outputs.size()) {
    builder().is_for_loop = true;
  }

  ir::Function finish() { return builder().finish(results_); }

  Tensor read(const Use& use, const Layout& layout) override {
    const Type type{layout.dtype, layout.sizes};
    if (use.value == kNone || !use.reads) return ir::full(builder(), type, 0);
    const int64_t index = &use - graph().uses_of(node_).data();
    return builder().emit("loop.operand", {}, {type}, {{"index", index}})[0];
  }
  Tensor number(NumberId id) override {
    return builder().emit("loop.number", {}, {{DType::kI64, {}}}, {{"id", id}})[0];
  }
  void define(ValueId value, const Layout& /*layout*/, const Tensor& x) override {
    results_[value - node_.first_output] = x;
  }
  void write(ValueId value, const Use& /*target*/, const Layout& layout, const Tensor& x) override {
    define(value, layout, x);
  }

 private:
  const Node& node_;
  Tensors results_;
};

/// Turns each operation into a term, or raises `Unsupported`.
class Translator {
 public:
  Translator(Scope& scope, const Call& call) : scope_(scope), call_(call) {}

  Formula run(const ir::Function& function) {
    for (const ir::Operation& op : function.body.operations) {
      if (op.results.size() != 1) throw Unsupported("it is not elementwise");
      terms_[op.results[0].id()] = translate(op);
    }
    for (const Tensor& x : function.body.results) {
      formula_.results.push_back(x ? terms_.at(x.id()) : kNone);
    }
    formula_.assumed = scope_.assumed_numbers();
    return std::move(formula_);
  }

 private:
  int32_t add(const Term& term) {
    formula_.terms.push_back(term);
    return static_cast<int32_t>(formula_.terms.size()) - 1;
  }
  int32_t load(Formula::Read read) {
    formula_.reads.push_back(std::move(read));
    return add(
        {.primitive = Primitive::kLoad, .source = static_cast<int32_t>(formula_.reads.size()) - 1});
  }

  int32_t translate(const ir::Operation& op) {
    const Tensor& result = op.results[0];
    std::array<int32_t, 3> operands{kNone, kNone, kNone};
    if (op.operands.size() > operands.size()) throw Unsupported("it is not elementwise");
    std::ranges::transform(op.operands, operands.begin(),
                           [&](const Tensor& x) { return terms_.at(x.id()); });
    if (op.opcode == "loop.operand") {
      const auto index = static_cast<int32_t>(op.get<int64_t>("index"));
      return load({index, Shape(result.rank()), result.shape()});
    }
    if (op.opcode == "loop.number") {
      return add({.primitive = Primitive::kInteger, .source = op.get<NumberId>("id")});
    }
    if (const auto moved = translate_movement(op, operands[0])) return *moved;

    if (!is_element(result.dtype()) ||
        !std::ranges::all_of(op.operands, is_element, &Tensor::dtype)) {
      throw Unsupported("it computes in another dtype");
    }
    if (op.opcode == "stablehlo.constant") return constant(op.get<ir::Constant>("value"));
    if (op.opcode == "stablehlo.compare") {
      return compare(op.get<ir::Enum>("comparison_direction").value, operands[0], operands[1]);
    }
    using enum Primitive;
    struct Entry {
      ir::Opcode opcode;
      Primitive primitive;
    };
    static constexpr Entry kPrimitives[]{
        // clang-format off
        {"stablehlo.negate", kNegate}, {"stablehlo.abs", kAbs}, {"stablehlo.sqrt", kSqrt},
        {"stablehlo.rsqrt", kRsqrt}, {"stablehlo.exponential", kExp}, {"stablehlo.log", kLog},
        {"stablehlo.exponential_minus_one", kExpm1}, {"stablehlo.log_plus_one", kLog1p},
        {"stablehlo.tanh", kTanh}, {"chlo.erf", kErf}, {"stablehlo.add", kAdd},
        {"stablehlo.subtract", kSubtract}, {"stablehlo.multiply", kMultiply},
        {"stablehlo.divide", kDivide}, {"stablehlo.maximum", kMaximum},
        {"stablehlo.minimum", kMinimum}, {"stablehlo.select", kSelect}, {"stablehlo.not", kNot},
        {"stablehlo.and", kMultiply}, {"stablehlo.or", kMaximum}, {"stablehlo.xor", kNotEqual},
        {"loop.multiply_add", kMultiplyAdd},
        // clang-format on
    };
    const auto* found = std::ranges::find(kPrimitives, op.opcode, &Entry::opcode);
    if (found == std::end(kPrimitives)) throw Unsupported("it is no primitive");
    return add({found->primitive, operands});
  }

  /// The ops that compute nothing.
  std::optional<int32_t> translate_movement(const ir::Operation& op, int32_t x) {
    if (x == kNone) return std::nullopt;
    const Term term = formula_.terms[x];
    const Tensor& from = op.operands[0];
    const Tensor& to = op.results[0];
    if (op.opcode == "stablehlo.optimization_barrier" ||
        (op.opcode == "stablehlo.reshape" && to.numel() == 1))
      return x;
    if (op.opcode == "stablehlo.broadcast_in_dim") {
      const auto& dims = op.get<Shape>("broadcast_dimensions");
      if (std::ranges::is_sorted(dims) && (dims.empty() || dims[0] == to.rank() - from.rank()))
        return x;
    }
    if (op.opcode == "stablehlo.slice" && term.primitive == Primitive::kLoad) {
      const Formula::Read& read = formula_.reads[term.source];
      if (read.sizes == from.shape() && element_count(op.get<Shape>("strides")) == 1) {
        Shape starts = op.get<Shape>("start_indices");
        std::ranges::transform(starts, read.starts, starts.begin(), std::plus());
        return load({read.operand, starts, to.shape(), read.padding});
      }
    }
    if (op.opcode == "stablehlo.pad" && term.primitive == Primitive::kLoad) {
      const Formula::Read& read = formula_.reads[term.source];
      const std::optional<float> padding = known(formula_.terms[terms_.at(op.operands[1].id())]);
      if (padding && !read.padding && from.shape() == call_.operands[read.operand].sizes &&
          op.get<Shape>("interior_padding") == Shape(from.rank())) {
        Shape starts = op.get<Shape>("edge_padding_low");
        std::ranges::transform(starts, starts.begin(), std::negate());
        return load({read.operand, starts, to.shape(), padding});
      }
    }
    if (op.opcode == "stablehlo.bitcast_convert" && term.primitive == Primitive::kInteger &&
        to.dtype() == DType::kF64 && from.dtype() == DType::kI64) {
      return add({.primitive = Primitive::kFloat, .source = term.source});
    }
    // A number is rounded to float32 as it is read, and a bool is a float32 already.
    if (op.opcode == "stablehlo.convert" && to.dtype() == DType::kF32) return x;
    return std::nullopt;
  }

  std::optional<float> known(const Term& term) {
    if (term.primitive == Primitive::kConstant) return std::bit_cast<float>(term.source);
    if (term.primitive != Primitive::kFloat || scope_.is_changing(term.source)) return std::nullopt;
    return static_cast<float>(std::bit_cast<double>(scope_.assume(term.source)));
  }

  int32_t constant(const ir::Constant& constant) {
    const float value = std::visit([](auto x) { return static_cast<float>(x); }, constant.value);
    return add({.source = std::bit_cast<int32_t>(value)});
  }

  int32_t compare(std::string_view direction, int32_t a, int32_t b) {
    if (direction == "EQ") return add({Primitive::kEqual, {a, b, kNone}});
    if (direction == "NE") return add({Primitive::kNotEqual, {a, b, kNone}});
    if (direction[0] == 'G') std::swap(a, b);
    return add({direction[1] == 'T' ? Primitive::kLess : Primitive::kLessOrEqual, {a, b, kNone}});
  }

  Scope& scope_;
  const Call& call_;
  Formula formula_;
  std::map<int64_t, int32_t> terms_;
};

}  // namespace

std::optional<Formula> formula_of(const Graph& graph, const Node& node, const Target& target) {
  const Call& call = *node.call;
  const auto is_plain = [](const Layout& layout) {
    return is_element(layout.dtype) && !layout.negative && layout.numel() > 0;
  };
  const auto is_result = [&](const Output& output) {
    return is_plain(output.layout) && output.layout.sizes == call.outputs[0].layout.sizes;
  };
  if (!has_lowering(*call.op) || definition_of(*call.op).is(kLibrary) || node.may_fail ||
      call.outputs.empty() || !std::ranges::all_of(call.operands, is_plain) ||
      !std::ranges::all_of(call.outputs, is_result)) {
    return std::nullopt;
  }
  try {
    FormulaScope scope(graph, node, target);
    Op(scope, node).lower();
    return Translator(scope, call).run(scope.finish());
  } catch (const Unsupported&) {
    return std::nullopt;
  } catch (const std::logic_error&) {
    return std::nullopt;
  }
}

}  // namespace lazuli::lower
