#include "lower/formula.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <map>

#include "ir/elementwise.h"
#include "lower/op.h"
#include "lower/scope.h"

namespace lazuli::lower {
namespace {

bool is_element(DType dtype) { return dtype == DType::kF32 || dtype == DType::kBool; }

/// The integers of the array attribute `name`.
Shape attribute(std::string_view text, std::string_view name) {
  text = text.substr(text.find(name));
  text = text.substr(0, text.find('>'));
  Shape values;
  for (size_t at = text.find(':'); at != std::string_view::npos; at = text.find(',', at + 1)) {
    std::from_chars(text.data() + at + 2, text.data() + text.size(), values.emplace_back());
  }
  return values;
}

/// Gives a lowering each operand and number as an argument, and translates what it then emits.
class Translator : public Scope {
 public:
  Translator(const Graph& graph, const Node& node, const std::vector<bool>& changing)
      : Scope(graph, changing, 0), node_(node) {
    formula_.results.resize(node.call->outputs.size(), kNone);
    builder().observe([this](const ir::Builder::Emitted& op) {
      if (op.results.size() != 1) throw Unsupported("it is not elementwise");
      terms_[op.results[0].name()] = translate(op);
    });
  }

  Formula finish() {
    formula_.assumed = assumed_numbers();
    return std::move(formula_);
  }

  Tensor read(const Use& use, const Layout& layout) override {
    if (use.value == kNone || !use.reads)
      return ir::full(builder(), {layout.dtype, layout.sizes}, 0);
    const auto operand = static_cast<int32_t>(&use - graph().uses_of(node_).data());
    return argument({layout.dtype, layout.sizes},
                    load({operand, Shape(layout.rank()), layout.sizes}));
  }
  Tensor number(NumberId id) override {
    return argument({DType::kI64, {}}, add({.primitive = Primitive::kInteger, .source = id}));
  }
  void define(ValueId value, const Layout& /*layout*/, const Tensor& x) override {
    formula_.results[value - node_.first_output] = terms_.at(x.name());
  }
  void write(ValueId value, const Use& /*target*/, const Layout& layout, const Tensor& x) override {
    define(value, layout, x);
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
  Tensor argument(const Type& type, int32_t term) {
    Tensor x = builder().argument(type);
    terms_[x.name()] = term;
    return x;
  }

  int32_t translate(const ir::Builder::Emitted& op) {
    const std::string_view name = op.name.substr(op.name.find('.') + 1);
    const Tensor& result = op.results[0];
    std::array<int32_t, 3> operands{kNone, kNone, kNone};
    if (op.operands.size() > operands.size()) throw Unsupported("it is not elementwise");
    std::ranges::transform(op.operands, operands.begin(),
                           [&](const Tensor& x) { return terms_.at(x.name()); });
    if (const auto moved = translate_movement(name, op, operands[0])) return *moved;

    if (!is_element(result.dtype()) ||
        !std::ranges::all_of(op.operands, is_element, &Tensor::dtype)) {
      throw Unsupported("it computes in another dtype");
    }
    if (name == "constant") return add({.source = std::bit_cast<int32_t>(constant(op.attributes))});
    if (name == "compare") return compare(op.attributes, operands[0], operands[1]);
    using enum Primitive;
    static const std::map<std::string_view, Primitive> kPrimitives{
        {"negate", kNegate},     {"abs", kAbs},
        {"sqrt", kSqrt},         {"rsqrt", kRsqrt},
        {"exponential", kExp},   {"exponential_minus_one", kExpm1},
        {"log", kLog},           {"log_plus_one", kLog1p},
        {"tanh", kTanh},         {"erf", kErf},
        {"add", kAdd},           {"subtract", kSubtract},
        {"multiply", kMultiply}, {"divide", kDivide},
        {"maximum", kMaximum},   {"minimum", kMinimum},
        {"select", kSelect},     {"not", kNot},
        {"and", kMultiply},      {"or", kMaximum},
        {"xor", kNotEqual},      {"multiply_add", kMultiplyAdd}};
    const auto found = kPrimitives.find(name);
    if (found == kPrimitives.end()) throw Unsupported("it is no primitive");
    return add({found->second, operands});
  }

  /// The ops that compute nothing.
  std::optional<int32_t> translate_movement(std::string_view name, const ir::Builder::Emitted& op,
                                            int32_t x) {
    if (x == kNone) return std::nullopt;
    const Term term = formula_.terms[x];
    const Tensor& from = op.operands[0];
    const Tensor& to = op.results[0];
    if (name == "optimization_barrier" || (name == "reshape" && to.numel() == 1)) return x;
    if (name == "broadcast_in_dim") {
      const Shape dims = attribute(op.attributes, "broadcast_dimensions");
      if (std::ranges::is_sorted(dims) && (dims.empty() || dims[0] == to.rank() - from.rank()))
        return x;
    }
    if (name == "slice" && term.primitive == Primitive::kLoad) {
      const Formula::Read& read = formula_.reads[term.source];
      if (read.sizes == from.shape() && element_count(attribute(op.attributes, "strides")) == 1) {
        Shape starts = attribute(op.attributes, "start_indices");
        std::ranges::transform(starts, read.starts, starts.begin(), std::plus());
        return load({read.operand, starts, to.shape(), read.padding});
      }
    }
    if (name == "pad" && term.primitive == Primitive::kLoad) {
      const Formula::Read& read = formula_.reads[term.source];
      const std::optional<float> padding = known(formula_.terms[terms_.at(op.operands[1].name())]);
      if (padding && !read.padding && from.shape() == node_.call->operands[read.operand].sizes &&
          attribute(op.attributes, "interior_padding") == Shape(from.rank())) {
        Shape starts = attribute(op.attributes, "edge_padding_low");
        std::ranges::transform(starts, starts.begin(), std::negate());
        return load({read.operand, starts, to.shape(), padding});
      }
    }
    if (name == "bitcast_convert" && term.primitive == Primitive::kInteger &&
        to.dtype() == DType::kF64 && from.dtype() == DType::kI64) {
      return add({.primitive = Primitive::kFloat, .source = term.source});
    }
    // A number is rounded to float32 as it is read, and a bool is a float32 already.
    if (name == "convert" && to.dtype() == DType::kF32) return x;
    return std::nullopt;
  }

  std::optional<float> known(const Term& term) {
    if (term.primitive == Primitive::kConstant) return std::bit_cast<float>(term.source);
    if (term.primitive != Primitive::kFloat || is_changing(term.source)) return std::nullopt;
    return static_cast<float>(std::bit_cast<double>(assume(term.source)));
  }

  static float constant(std::string_view attributes) {
    const size_t digits = attributes.find("0x");
    if (digits == std::string_view::npos)
      return attributes.find("true") != std::string_view::npos ? 1 : 0;
    uint32_t bits = 0;
    std::from_chars(attributes.data() + digits + 2, attributes.data() + attributes.size(), bits,
                    16);
    return std::bit_cast<float>(bits);
  }

  int32_t compare(std::string_view attributes, int32_t a, int32_t b) {
    const std::string_view direction = attributes.substr(attributes.find('>') - 2, 2);
    if (direction == "EQ") return add({Primitive::kEqual, {a, b, kNone}});
    if (direction == "NE") return add({Primitive::kNotEqual, {a, b, kNone}});
    if (direction[0] == 'G') std::swap(a, b);
    return add({direction[1] == 'T' ? Primitive::kLess : Primitive::kLessOrEqual, {a, b, kNone}});
  }

  const Node& node_;
  Formula formula_;
  std::map<std::string, int32_t> terms_;
};

}  // namespace

std::optional<Formula> formula_of(const Graph& graph, const Node& node,
                                  const std::vector<bool>& changing) {
  const Call& call = *node.call;
  const Lowering* lowering = find_lowering(call.op->family);
  const auto is_plain = [](const Layout& layout) {
    return is_element(layout.dtype) && !layout.negative && layout.numel() > 0;
  };
  const auto is_result = [&](const Output& output) {
    return is_plain(output.layout) && output.layout.sizes == call.outputs[0].layout.sizes;
  };
  if (lowering == nullptr || (lowering->traits & kLibrary) != 0 || node.may_fail ||
      call.outputs.empty() || !std::ranges::all_of(call.operands, is_plain) ||
      !std::ranges::all_of(call.outputs, is_result)) {
    return std::nullopt;
  }
  try {
    Translator translator(graph, node, changing);
    Op(translator, node).lower(*lowering);
    return translator.finish();
  } catch (const Unsupported&) {
    return std::nullopt;
  } catch (const std::logic_error&) {
    return std::nullopt;
  }
}

}  // namespace lazuli::lower
