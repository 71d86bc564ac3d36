#include "plan/fusion/loop_algebra.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ir/dims.h"
#include "lower/derivation.h"
#include "lower/registry.h"

namespace lazuli::plan {
namespace {

using Access = Loop::Access;
using lower::Formula;

constexpr size_t kMostLoads = 16;
constexpr size_t kMostTerms = 160;
/// A block holds whole rows of every term, and has to stay in the L2 cache.
constexpr int64_t kLongestRow = 16 << 10;

template <class Visit>
void for_each_access(Loop& loop, Visit visit) {
  for (Access& load : loop.loads) visit(load);
  for (Loop::Store& store : loop.stores) visit(store.to);
}

template <class T>
int32_t index_in(std::vector<T>& items, const T& item) {
  const auto index = static_cast<int32_t>(std::ranges::find(items, item) - items.begin());
  if (index == std::ssize(items)) items.push_back(item);
  return index;
}

/// `layout`, whose dimensions go along these axes of a loop.
Access access(const Graph& graph, ValueId value, NumberId offset, const Layout& layout,
              const Shape& axes, size_t rank) {
  const bool is_whole = value == kNone || layout.spans(graph.values[value].bytes);
  Access result{.value = value,
                .offset = is_whole ? kNone : offset,
                .dtype = layout.dtype,
                .strides = Shape(rank)};
  for (int64_t d = 0; d < layout.rank(); ++d) {
    if (axes[d] != kNone && layout.sizes[d] != 1) result.strides[axes[d]] = layout.strides[d];
  }
  return result;
}

/// Nothing if the read has padding along a dimension on which the loop stands still.
std::optional<Access> load_of(const Graph& graph, const Node& node, const Formula::Read& read,
                              const Shape& sizes) {
  static const Layout kPositions{.dtype = DType::kI64, .sizes = {2}, .strides = {1}};
  const Use use = read.operand == kNone ? Use() : graph.uses_of(node)[read.operand];
  const Layout& layout = read.operand == kNone ? kPositions : node.call->operands[read.operand];
  Access load = access(graph, use.value, use.offset, layout, read.axes, sizes.size());
  for (int64_t d = 0; d < layout.rank(); ++d) {
    if (layout.sizes[d] > 1) load.shift += read.starts[d] * layout.strides[d];
  }
  if (!read.padding) return load;

  Shape low(sizes.size());
  Shape high = sizes;
  for (int64_t d = 0; d < layout.rank(); ++d) {
    const int64_t start = read.starts[d];
    if (const int64_t axis = read.axes[d]; axis != kNone) {
      low[axis] = std::clamp<int64_t>(-start, 0, sizes[axis]);
      high[axis] = std::clamp(layout.sizes[d] - start, low[axis], sizes[axis]);
    } else if (start < 0 || start >= layout.sizes[d]) {
      return std::nullopt;
    }
  }
  if (low == Shape(sizes.size()) && high == sizes) return load;
  load.low = std::move(low);
  load.high = std::move(high);
  load.padding = *read.padding;
  return load;
}

int32_t add_load(Loop& loop, const Access& load) {
  return index_in(loop.terms, Term{.primitive = Primitive::kLoad,
                                   .dtype = *term_type(load.dtype),
                                   .source = index_in(loop.loads, load)});
}

/// Appends `terms`, for which `load` gives the loads, and says where each now is.
template <class Load>
std::vector<int32_t> add_terms(Loop& loop, const std::vector<Term>& terms, NumberId first_number,
                               Load load) {
  std::vector<int32_t> places;
  places.reserve(terms.size());
  for (Term term : terms) {
    for (int32_t& operand : term.operands) {
      if (operand != kNone) operand = places[operand];
    }
    if (term.primitive == Primitive::kNumber) term.source += first_number;
    places.push_back(term.primitive == Primitive::kLoad ? load(term.source)
                                                        : index_in(loop.terms, term));
  }
  return places;
}

/// Whether a load has padding along dimension `d`.
bool is_padded(const Access& x, const Shape& sizes, size_t d) {
  return !x.low.empty() && (x.low[d] > 0 || x.high[d] < sizes[d]);
}

/// The dimensions of a loop as an access lies in memory, from the outermost.
Shape order_of(const Loop& loop, const Access& leader) {
  return Layout{.sizes = loop.sizes, .strides = leader.strides}.memory_order();
}

/// Puts the dimensions in this order, and joins those that all accesses let it.
Loop collapsed(Loop loop, const Shape& order) {
  Loop result = loop;
  result.sizes.clear();
  std::vector<std::pair<const Access*, Access*>> accesses;
  for_each_access(loop, [&](Access& x) { accesses.emplace_back(&x, nullptr); });
  auto next = accesses.begin();
  for_each_access(result, [&](Access& x) {
    x.strides = x.low = x.high = {};
    next++->second = &x;
  });
  for (const int64_t d : order) {
    const int64_t size = loop.sizes[d];
    if (size == 1) continue;
    const bool joins =
        !result.sizes.empty() && std::ranges::all_of(accesses, [&](const auto& pair) {
          const auto& [from, to] = pair;
          return to->strides.back() == from->strides[d] * size && !is_padded(*from, loop.sizes, d);
        });
    (joins ? result.sizes.back() : result.sizes.emplace_back(1)) *= size;
    for (const auto& [from, to] : accesses) {
      (joins ? to->strides.back() : to->strides.emplace_back()) = from->strides[d];
      if (from->low.empty()) continue;
      joins ? to->low.back() *= size : to->low.emplace_back(from->low[d]);
      joins ? to->high.back() *= size : to->high.emplace_back(from->high[d]);
    }
  }
  if (result.sizes.empty()) {
    result.sizes = {1};
    for (const auto& [from, to] : accesses) to->strides = {1};
  }
  return result;
}

/// The term of a store, less a rounding to 16 bits that storing it does anyway.
int32_t unrounded_term(const Loop& loop, const Loop::Store& store) {
  const Term& term = loop.terms[store.term];
  const bool is_needless = store.divisor == 0 && is_half(store.to.dtype) &&
                           term.primitive == Primitive::kWrap &&
                           static_cast<DType>(term.source) == store.to.dtype;
  return is_needless ? term.operands[0] : store.term;
}

/// Turns the reduction of a loop that ends with a sum or a mean into a store that adds up, which
/// works along any axes. False if it is another, or the store would be slow or lose precision.
bool sum_into_store(Loop& loop, int64_t count, const Shape& order) {
  constexpr int64_t kFewestTerms = 32;
  constexpr int64_t kLongestChain = 2048;  // of additions
  Loop::Store& store = loop.stores[0];
  Term root = loop.terms[unrounded_term(loop, store)];
  store.divisor = 1;
  if (root.primitive == Primitive::kDivide) {
    const Term& divisor = loop.terms[root.operands[1]];
    if (divisor.primitive != Primitive::kConstant ||
        std::bit_cast<double>(divisor.source) != rounded(static_cast<double>(count), root.dtype)) {
      return false;
    }
    store.divisor = count;
    root = loop.terms[root.operands[0]];
  }
  if (root.primitive != Primitive::kRowSum || count < kFewestTerms || loop.stores.size() > 1 ||
      math_type(store.to.dtype) != root.dtype || store.to.offset != kNone || store.base != kNone ||
      std::ranges::count_if(loop.terms, reduces, &Term::primitive) > 1) {
    return false;
  }
  store.term = root.operands[0];
  loop = collapsed(pruned(loop, [](ValueId) { return true; }), order);
  const Shape& strides = loop.stores[0].to.strides;
  const int64_t at_once = strides.back() == 0 ? std::min<int64_t>(loop.sizes.back(), 256) : 1;
  return strides[0] == 0 || count / at_once <= kLongestChain;
}

/// Makes rows of the `reduced` axes if they lie innermost in memory, and else a store that sums.
std::optional<Loop> with_reduction(Loop loop, const Shape& reduced) {
  const auto is_reduced = [&](int64_t axis) { return std::ranges::count(reduced, axis) > 0; };
  const auto stillness = [](const Access& x) { return std::ranges::count(x.strides, 0); };
  if (loop.loads.empty()) return std::nullopt;
  const Access& leader = *std::ranges::min_element(loop.loads, {}, stillness);
  Shape order = order_of(loop, leader);
  int64_t count = 1;
  for (const int64_t axis : reduced) count *= loop.sizes[axis];

  Shape moving = order;
  std::erase_if(moving, [&](int64_t axis) { return leader.strides[axis] == 0; });
  const bool has_rows = count > 1 && count <= kLongestRow &&
                        std::ranges::is_partitioned(moving, std::not_fn(is_reduced));
  // A total is mostly a loss, whose loop may have rows of its own.
  if (!has_rows || reduced.size() == loop.sizes.size()) {
    if (Loop sum = loop; sum_into_store(sum, count, order)) return sum;
  }
  if (!has_rows) return std::nullopt;
  loop.row = count;
  for (Loop::Store& store : loop.stores) {
    store.is_per_row =
        std::ranges::all_of(reduced, [&](int64_t axis) { return store.to.strides[axis] == 0; });
  }
  std::ranges::stable_partition(order, std::not_fn(is_reduced));
  return collapsed(std::move(loop), order);
}

std::optional<Loop> loop_for(const Formula& formula, const Graph& graph, const Node& node) {
  const Call& call = *node.call;
  Loop loop{.sizes = formula.reduced.empty() ? call.outputs[0].layout.sizes : formula.sizes};
  std::vector<Access> loads;
  for (const Formula::Read& read : formula.reads) {
    std::optional<Access> load = load_of(graph, node, read, loop.sizes);
    if (!load) return std::nullopt;
    loads.push_back(std::move(*load));
  }
  const std::vector<int32_t> places =
      add_terms(loop, formula.terms, node.first_number,
                [&](int64_t source) { return add_load(loop, loads[source]); });
  for (const ValueId value : Graph::outputs_of(node)) {
    const auto& [layout, operand] = call.outputs[value - node.first_output];
    const auto& [term, axes] = formula.results[value - node.first_output];
    const bool is_whole = layout.covers(graph.values[value].bytes);
    // Elements that overlap in memory are left to ATen, and so is a storage never written before.
    if (!is_whole && (graph.previous(value) == kNone || layout.span() < layout.numel()))
      return std::nullopt;
    const NumberId offset = is_whole ? kNone : graph.uses_of(node)[operand].offset;
    loop.stores.push_back({.to = access(graph, value, offset, layout, axes, loop.sizes.size()),
                           .term = places[term],
                           .base = is_whole ? kNone : graph.previous(value)});
  }
  if (!formula.reduced.empty()) return with_reduction(std::move(loop), formula.reduced);

  const Shape order = order_of(loop, loop.stores[0].to);
  loop = collapsed(std::move(loop), order);
  // A transposition has a faster kernel.
  if (call.op->family == "clone" && !loop.loads.empty() && loop.loads[0].strides.back() > 1 &&
      math_type(loop.loads[0].dtype) == DType::kF32) {
    return std::nullopt;
  }
  return loop;
}

/// Parts of one shape are one loop, with a store for each.
std::optional<Loop> concatenation(const Graph& graph, const Node& node) {
  const Call& call = *node.call;
  Layout part = call.outputs[0].layout;
  const auto is_like_first = [&](const Layout& x) {
    return x.sizes == call.operands[0].sizes && x.dtype == part.dtype && !x.negative;
  };
  if (call.outputs[0].operand != Output::kFresh || !term_type(part.dtype) || part.numel() == 0 ||
      call.operands.size() > kMostLoads / 2 ||
      call.operands.size() != call.find("tensors")->items.size() ||
      !std::ranges::all_of(call.operands, is_like_first) ||
      std::ranges::count(graph.uses_of(node), kNone, &Use::value) > 0) {
    return std::nullopt;
  }
  const int64_t dim = (call.find("dim")->value + part.rank()) % part.rank();
  const int64_t step = part.strides[dim] * part.sizes[dim] / std::ssize(call.operands);
  if (part.rank() > call.operands[0].rank()) part.strides.erase(part.strides.begin() + dim);
  Loop loop{.sizes = call.operands[0].sizes};
  const Shape axes = ir::consecutive(0, loop.sizes.size());
  for (int64_t i = 0; i < std::ssize(call.operands); ++i) {
    const Use& use = graph.uses_of(node)[i];
    const Access load = access(graph, use.value, use.offset, call.operands[i], axes, axes.size());
    loop.stores.push_back({.to = {.value = node.first_output,
                                  .shift = i * step,
                                  .dtype = part.dtype,
                                  .strides = part.strides},
                           .term = add_load(loop, load)});
  }
  const Shape order = order_of(loop, loop.stores[0].to);
  return collapsed(std::move(loop), order);
}

/// Splits dimension `d` of a loop, counted from the end, so that its inner part has `size`. False
/// if some padding ends inside such a part.
bool split(Loop& loop, int64_t d, int64_t size) {
  const int64_t at = std::ssize(loop.sizes) - d;
  loop.sizes[at] /= size;
  loop.sizes.insert(loop.sizes.begin() + at + 1, size);
  bool fits = true;
  for_each_access(loop, [&](Access& x) {
    x.strides.insert(x.strides.begin() + at, x.strides[at] * size);
    if (x.low.empty()) return;
    fits = fits && x.low[at] % size == 0 && x.high[at] % size == 0;
    x.low.insert(x.low.begin() + at, std::exchange(x.low[at], 0) / size);
    x.high.insert(x.high.begin() + at, std::exchange(x.high[at], size) / size);
  });
  return fits;
}

bool align(Loop& a, Loop& b) {
  for (int64_t d = 1; a.sizes != b.sizes; ++d) {
    const int64_t x = a.sizes.end()[-d];
    const int64_t y = b.sizes.end()[-d];
    if (std::max(x, y) % std::min(x, y) != 0) return false;
    if (x != y && !split(x > y ? a : b, d, std::min(x, y))) return false;
  }
  return true;
}

/// Has a loop do its work once for each row of a loop with rows so long.
bool lift(Loop& loop, int64_t row) {
  const auto has_padding = [](const Access& load) { return !load.low.empty(); };
  if (loop.row > 1 || std::ranges::any_of(loop.loads, has_padding)) return false;
  const bool is_single = loop.sizes == Shape{1};
  (is_single ? loop.sizes.back() : loop.sizes.emplace_back()) = loop.row = row;
  for_each_access(
      loop, [&](Access& x) { (is_single ? x.strides.back() : x.strides.emplace_back()) = 0; });
  for (Loop::Store& store : loop.stores) store.is_per_row = true;
  return true;
}

/// Gives two loops the same index space and the same rows.
bool unify(Loop& a, Loop& b) {
  const int64_t x = element_count(a.sizes);
  const int64_t y = element_count(b.sizes);
  if (x != y)
    return (x * b.row == y ? lift(a, b.row) : y * a.row == x && lift(b, a.row)) && align(a, b);
  if (a.row != b.row && std::min(a.row, b.row) > 1) return false;
  a.row = b.row = std::max(a.row, b.row);
  return align(a, b);
}

/// A loop widens integers to 64 bits, so on many narrow ones ATen is several times as fast.
bool is_long_and_narrow(const Call& call) {
  const auto is_narrow = [](const Layout& x) { return x.item_size <= 2; };
  const auto is_long = [](const Layout& x) { return is_integer(x.dtype) && x.numel() > 8192; };
  return std::ranges::any_of(call.operands, is_long) &&
         std::ranges::all_of(call.operands, is_narrow) &&
         std::ranges::all_of(call.outputs, is_narrow, &Output::layout);
}

}  // namespace

std::optional<Loop> loop_of(const Graph& graph, const Node& node, Assumptions& assumptions) {
  if (is_long_and_narrow(*node.call)) return std::nullopt;
  if (lower::definition_of(*node.call->op).is(lower::kConcatenates))
    return concatenation(graph, node);
  const std::shared_ptr<const Formula> formula = lower::formula_of(graph, node, assumptions);
  // A sum's order follows the loop that it joins, and replicas must round alike.
  if (!formula || formula->terms.size() > kMostTerms ||
      (node.in_lockstep && !formula->reduced.empty())) {
    return std::nullopt;
  }
  std::optional<Loop> loop = loop_for(*formula, graph, node);
  for (const NumberId id : formula->assumed) {
    if (loop) assumptions.relied_on.push_back(node.first_number + id);
  }
  return loop;
}

std::optional<Loop> merge(Loop first, Loop second) {
  if (!unify(first, second)) return std::nullopt;
  const auto store_of = [&](ValueId value) {
    return std::ranges::find(first.stores, value,
                             [](const Loop::Store& store) { return store.to.value; });
  };
  for (const Access& load : second.loads) {
    const auto store = store_of(load.value);
    if (store != first.stores.end() && (store->to != load || store->divisor != 0))
      return std::nullopt;
  }
  for (const Loop::Store& store : second.stores) {
    if (store_of(store.base) != first.stores.end()) return std::nullopt;
  }
  const std::vector<int32_t> places = add_terms(first, second.terms, 0, [&](int64_t source) {
    const auto store = store_of(second.loads[source].value);
    return store != first.stores.end() ? store->term : add_load(first, second.loads[source]);
  });
  for (Loop::Store& store : second.stores) {
    store.term = places[store.term];
    first.stores.push_back(std::move(store));
  }
  if (first.loads.size() > kMostLoads || first.terms.size() > kMostTerms ||
      first.stores.size() > kMostTerms)
    return std::nullopt;
  return first;
}

Loop pruned(const Loop& loop, const std::function<bool(ValueId)>& is_needed) {
  Loop result{.sizes = loop.sizes};
  std::vector<bool> is_used(loop.terms.size());
  for (const Loop::Store& store : loop.stores) {
    if (!is_needed(store.to.value)) continue;
    result.stores.push_back(store);
    result.stores.back().term = unrounded_term(loop, store);
    is_used[result.stores.back().term] = true;
  }
  for (size_t t = loop.terms.size(); t-- > 0;) {
    for (const int32_t operand : loop.terms[t].operands) {
      if (is_used[t] && operand != kNone) is_used[operand] = true;
    }
  }
  std::vector<int32_t> places(loop.terms.size());
  for (size_t t = 0; t < loop.terms.size(); ++t) {
    if (!is_used[t]) continue;
    Term term = loop.terms[t];
    for (int32_t& operand : term.operands) {
      if (operand != kNone) operand = places[operand];
    }
    if (term.primitive == Primitive::kLoad)
      term.source = index_in(result.loads, loop.loads[term.source]);
    places[t] = index_in(result.terms, term);
  }
  for (Loop::Store& store : result.stores) store.term = places[store.term];
  result.row = loop.row;
  return result;
}

}  // namespace lazuli::plan
