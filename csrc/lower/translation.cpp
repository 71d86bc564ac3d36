#include "lower/translation.h"

#include <algorithm>
#include <bit>
#include <map>

#include "ir/dims.h"
#include "lower/op.h"

namespace lazuli::lower {
namespace {

using enum Primitive;

/// A tensor's element for each index of the loop, in the terms of `Formula::Read`.
struct Place {
  Shape axes, starts;

  auto operator<=>(const Place&) const = default;
};

/// A tensor of this shape, whose dimensions go in order along those `axes` that are longer than 1.
Place place_along(const Shape& shape, const Place& other, const Shape& other_shape) {
  Place place{Shape(shape.size(), kNone), Shape(shape.size())};
  size_t next = 0;
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1) continue;
    while (next < other_shape.size() && other_shape[next] == 1) ++next;
    if (next == other_shape.size() || other_shape[next] != shape[d])
      throw Unsupported("it reshapes");
    place.axes[d] = other.axes[next];
    place.starts[d] = other.starts[next++];
  }
  return place;
}

Place everywhere_in(const Shape& shape) {
  return place_along(shape, {ir::consecutive(0, shape.size()), Shape(shape.size())}, shape);
}

Primitive primitive_for(ir::Opcode opcode) {
  struct Entry {
    ir::Opcode opcode;
    Primitive primitive;
  };
  static constexpr Entry kPrimitives[]{
      // clang-format off
      {"stablehlo.negate", kNegate}, {"stablehlo.abs", kAbs}, {"stablehlo.sqrt", kSqrt},
      {"stablehlo.rsqrt", kRsqrt}, {"stablehlo.floor", kFloor}, {"stablehlo.ceil", kCeil},
      {"stablehlo.round_nearest_even", kRoundToEven}, {"stablehlo.exponential", kExp},
      {"stablehlo.exponential_minus_one", kExpm1}, {"stablehlo.log", kLog},
      {"stablehlo.log_plus_one", kLog1p}, {"stablehlo.tanh", kTanh}, {"chlo.erf", kErf},
      {"chlo.erfc", kErfc}, {"stablehlo.sine", kSin}, {"stablehlo.cosine", kCos},
      {"stablehlo.tan", kTan}, {"chlo.asin", kAsin}, {"chlo.acos", kAcos}, {"chlo.atan", kAtan},
      {"stablehlo.atan2", kAtan2}, {"stablehlo.power", kPower}, {"stablehlo.add", kAdd},
      {"stablehlo.subtract", kSubtract}, {"stablehlo.multiply", kMultiply},
      {"stablehlo.divide", kDivide}, {"stablehlo.remainder", kRemainder},
      {"stablehlo.maximum", kMaximum}, {"stablehlo.minimum", kMinimum}, {"stablehlo.and", kAnd},
      {"stablehlo.or", kOr}, {"stablehlo.xor", kXor}, {"stablehlo.shift_left", kShiftLeft},
      {"stablehlo.shift_right_arithmetic", kShiftRight},
      {"stablehlo.shift_right_logical", kShiftRight}, {"stablehlo.select", kSelect},
      {"loop.multiply_add", kMultiplyAdd},
      // clang-format on
  };
  const auto* found = std::ranges::find(kPrimitives, opcode, &Entry::opcode);
  if (found == std::end(kPrimitives)) throw Unsupported("it is no primitive");
  return found->primitive;
}

DType type_of_term(const Tensor& x) {
  if (const std::optional<DType> dtype = term_type(x.dtype())) return *dtype;
  throw Unsupported("it computes in another dtype");
}

/// Works back from the results, and so knows for each tensor which of its elements is wanted.
class Translator {
 public:
  Translator(const ir::Function& function, const Node& node, Scope& scope)
      : function_(function), node_(node), scope_(scope) {
    for (const ir::Operation& op : function.body.operations) {
      if (op.results.size() != 1) throw Unsupported("it is not elementwise");
      makers_[op.results[0].id()] = &op;
      if (op.opcode != "stablehlo.reduce") continue;
      formula_.sizes = op.operands[0].shape();
      formula_.reduced = op.get<Shape>("dimensions");
      std::ranges::sort(formula_.reduced);
    }
  }

  Formula run() {
    for (const Tensor& x : function_.body.results) {
      if (!x) throw Unsupported("a result is missing");
      const bool is_whole = formula_.reduced.empty() || x.shape() == formula_.sizes;
      const Place place = is_whole ? everywhere_in(x.shape()) : per_row(x.shape());
      formula_.results.push_back({convert(term_of(x, place), x, type_of_term(x)), place.axes});
    }
    for (const NumberId id : scope_.assumed_numbers())
      formula_.assumed.push_back(id - node_.first_number);
    return std::move(formula_);
  }

 private:
  Place per_row(const Shape& shape) const {
    Shape kept = formula_.sizes;
    for (const int64_t axis : formula_.reduced) kept[axis] = 1;
    if (element_count(kept) != element_count(shape)) throw Unsupported("it has no rows");
    return place_along(shape, everywhere_in(kept), kept);
  }

  int32_t add(const Term& term) {
    formula_.terms.push_back(term);
    return static_cast<int32_t>(formula_.terms.size()) - 1;
  }

  int32_t apply(Primitive primitive, int32_t a, int32_t b = kNone, int32_t c = kNone) {
    return add({primitive, formula_.terms[a].dtype, {a, b, c}});
  }

  template <class T>
  int32_t constant(DType dtype, T value) {
    return add({.dtype = dtype,
                .source = is_float(dtype) ? std::bit_cast<int64_t>(static_cast<double>(value))
                                          : static_cast<int64_t>(value)});
  }

  int32_t load(Formula::Read read, DType dtype) {
    formula_.reads.push_back(std::move(read));
    return add({.primitive = kLoad, .dtype = dtype, .source = std::ssize(formula_.reads) - 1});
  }

  /// `term` stands for `x`.
  int32_t convert(int32_t term, const Tensor& x, DType dtype) {
    if (formula_.terms[term].dtype == dtype) return term;
    return add({kConvert, dtype, {term, kNone, kNone}, x.dtype() == DType::kBool ? 1 : 0});
  }

  int32_t wrap(int32_t term, DType dtype) {
    if (dtype == DType::kBool || term_type(dtype) == dtype) return term;
    return add({kWrap, *term_type(dtype), {term, kNone, kNone}, static_cast<int64_t>(dtype)});
  }

  int32_t term_of(const Tensor& x, const Place& place) {
    const auto [found, is_new] = terms_.try_emplace({x.id(), place});
    if (!is_new) return found->second;
    type_of_term(x);
    const ir::Operation& op = *makers_.at(x.id());
    const ir::Typing typing = op.opcode.typing();
    return found->second = typing == ir::Typing::kSource     ? source(op, place)
                           : typing == ir::Typing::kMovement ? movement(op, place)
                           : op.opcode == "stablehlo.reduce" ? reduction(op, place)
                                                             : elementwise(op, place);
  }

  int32_t source(const ir::Operation& op, const Place& place) {
    const DType dtype = type_of_term(op.results[0]);
    if (op.opcode == "loop.operand") {
      return load({static_cast<int32_t>(op.get<int64_t>("index")), place.axes, place.starts},
                  dtype);
    }
    if (op.opcode == "loop.number") {
      return add({kNumber, dtype, Term().operands, op.get<NumberId>("id") - node_.first_number});
    }
    if (op.opcode == "stablehlo.constant") {
      return std::visit([&](auto x) { return constant(dtype, x); },
                        op.get<ir::Constant>("value").value);
    }
    const auto dim = op.get<int64_t>("iota_dimension");
    const int32_t index = load({kNone, {place.axes[dim]}, {place.starts[dim]}}, DType::kI64);
    return wrap(convert(index, op.results[0], dtype), op.results[0].dtype());
  }

  int32_t movement(const ir::Operation& op, Place place) {
    const Tensor& x = op.operands[0];
    if (op.opcode == "stablehlo.reshape")
      return term_of(x, place_along(x.shape(), place, op.results[0].shape()));
    if (op.opcode == "stablehlo.broadcast_in_dim") {
      Place inner{Shape(x.rank(), kNone), Shape(x.rank())};
      for (int64_t d = 0; d < x.rank(); ++d) {
        if (x.size(d) == 1) continue;
        const int64_t outer = op.get<Shape>("broadcast_dimensions")[d];
        inner.axes[d] = place.axes[outer];
        inner.starts[d] = place.starts[outer];
      }
      return term_of(x, inner);
    }
    const auto shift = [&](const char* name, auto combine) {
      std::ranges::transform(place.starts, op.get<Shape>(name), place.starts.begin(), combine);
    };
    if (op.opcode == "stablehlo.slice" && element_count(op.get<Shape>("strides")) == 1) {
      shift("start_indices", std::plus());
      return term_of(x, place);
    }
    if (op.opcode != "stablehlo.pad" || makers_.at(x.id())->opcode != "loop.operand" ||
        op.get<Shape>("interior_padding") != Shape(x.rank())) {
      throw Unsupported("it moves elements");
    }
    shift("edge_padding_low", std::minus());
    const auto operand = static_cast<int32_t>(makers_.at(x.id())->get<int64_t>("index"));
    return load({operand, place.axes, place.starts, known(term_of(op.operands[1], {}))},
                type_of_term(x));
  }

  /// The `source` of a constant that equals the term, once that is rounded to its dtype.
  int64_t known(int32_t index) {
    const Term& term = formula_.terms[index];
    if (term.primitive == kConstant) return term.source;
    if (term.primitive == kWrap && is_float(term.dtype)) {
      const auto wide = static_cast<float>(std::bit_cast<double>(known(term.operands[0])));
      return std::bit_cast<int64_t>(rounded(wide, static_cast<DType>(term.source)));
    }
    if (term.primitive == kConvert && is_float(term.dtype) &&
        formula_.terms[term.operands[0]].dtype == DType::kF64) {
      return known(term.operands[0]);
    }
    if (term.primitive != kNumber) throw Unsupported("it is not known");
    return scope_.assume(static_cast<NumberId>(node_.first_number + term.source));
  }

  int32_t reduction(const ir::Operation& op, const Place& place) {
    const Tensor& x = op.operands[0];
    Shape dims = op.get<Shape>("dimensions");
    std::ranges::sort(dims);
    if (x.shape() != formula_.sizes || dims != formula_.reduced ||
        place != per_row(op.results[0].shape())) {
      throw Unsupported("its reductions differ");
    }
    const int32_t term = term_of(x, everywhere_in(x.shape()));
    const Primitive step = primitive_for(op.regions[0].operations.back().opcode);
    const bool is_bool = x.dtype() == DType::kBool;
    if (step == kAdd) return wrap(apply(kRowSum, term), x.dtype());
    if (step == (is_bool ? kOr : kMaximum)) return apply(kRowMaximum, term);
    if (step == (is_bool ? kAnd : kMinimum)) return apply(kRowMinimum, term);
    throw Unsupported("it is no primitive");
  }

  int32_t elementwise(const ir::Operation& op, const Place& place) {
    if (op.opcode.typing() == ir::Typing::kOther && op.opcode != "stablehlo.bitcast_convert")
      throw Unsupported("it is not elementwise");
    std::array<int32_t, 3> terms{kNone, kNone, kNone};
    std::ranges::transform(op.operands, terms.begin(),
                           [&](const Tensor& x) { return term_of(x, place); });
    // A bool takes the type of what it meets.
    const DType dtype = formula_.terms[terms[op.operands.size() - 1]].dtype;
    for (size_t i = 0; i < op.operands.size(); ++i)
      terms[i] = convert(terms[i], op.operands[i], dtype);
    auto [a, b, c] = terms;
    const DType result = op.results[0].dtype();

    if (op.opcode == "stablehlo.optimization_barrier") return a;
    if (op.opcode == "stablehlo.convert") return conversion(a, op.operands[0], op.results[0]);
    if (op.opcode == "stablehlo.bitcast_convert") {
      Term number = formula_.terms[a];
      if (number.primitive != kNumber || result != DType::kF64) throw Unsupported("it takes bits");
      number.dtype = result;
      return add(number);
    }
    if (op.opcode == "stablehlo.compare") {
      const std::string_view direction = op.get<ir::Enum>("comparison_direction").value;
      if (direction == "EQ" || direction == "NE")
        return apply(direction == "EQ" ? kEqual : kNotEqual, a, b);
      if (direction[0] == 'G') std::swap(a, b);
      return apply(direction[1] == 'T' ? kLess : kLessOrEqual, a, b);
    }
    if (op.opcode == "stablehlo.not") {
      return result == DType::kBool ? apply(kEqual, a, constant(dtype, 0))
                                    : wrap(apply(kXor, a, constant(dtype, -1)), result);
    }
    const Primitive primitive = primitive_for(op.opcode);
    if (is_float(dtype) && primitive == kAnd) return apply(kMultiply, a, b);
    if (is_float(dtype) && primitive == kOr) return apply(kMaximum, a, b);
    if (is_float(dtype) && primitive == kXor) return apply(kNotEqual, a, b);
    if (!is_float(dtype) && primitive == kPower) throw Unsupported("it is no primitive");
    const int32_t term = apply(primitive, a, b, c);
    return primitive == kSelect ? term : wrap(term, result);
  }

  int32_t conversion(int32_t term, const Tensor& from, const Tensor& to) {
    // What eager makes of a float that a narrow integer cannot hold depends on the CPU.
    const Term& x = formula_.terms[term];
    const bool is_from_float = is_float(from.dtype()) || (x.primitive == kConvert && x.source == 0);
    if (is_from_float && is_integer(to.dtype()) && to.dtype() != DType::kI64)
      throw Unsupported("it narrows a float");
    return wrap(convert(term, from, type_of_term(to)), to.dtype());
  }

  const ir::Function& function_;
  const Node& node_;
  Scope& scope_;
  Formula formula_;
  std::map<int64_t, const ir::Operation*> makers_;
  std::map<std::pair<int64_t, Place>, int32_t> terms_;
};

}  // namespace

Formula translate(const ir::Function& function, const Node& node, Scope& scope) {
  return Translator(function, node, scope).run();
}

}  // namespace lazuli::lower
