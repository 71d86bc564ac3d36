#include "plan/fusion/loop_algebra.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "lower/formula.h"
#include "lower/registry.h"

namespace lazuli::plan {
namespace {

using Access = Loop::Access;

constexpr size_t kMostLoads = 16;
constexpr size_t kMostTerms = 128;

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

/// `layout`, broadcast to a loop of this rank.
Access access(const Graph& graph, ValueId value, NumberId offset, const Layout& layout,
              size_t rank) {
  Access result{.value = value,
                .offset = layout.spans(graph.values[value].bytes) ? kNone : offset,
                .dtype = layout.dtype,
                .strides = Shape(rank)};
  for (int64_t d = 1; d <= std::min<int64_t>(layout.rank(), std::ssize(result.strides)); ++d) {
    if (layout.sizes.end()[-d] != 1) result.strides.end()[-d] = layout.strides.end()[-d];
  }
  return result;
}

Access operand_access(const Graph& graph, const Node& node, int64_t operand, size_t rank) {
  const Use& use = graph.uses_of(node)[operand];
  return access(graph, use.value, use.offset, node.call->operands[operand], rank);
}

int32_t add_load(Loop& loop, const Access& load) {
  return index_in(loop.terms,
                  Term{.primitive = Primitive::kLoad, .source = index_in(loop.loads, load)});
}

/// Appends `terms`, for which `load` gives the loads, and says where each now is.
std::vector<int32_t> add_terms(Loop& loop, const std::vector<Term>& terms,
                               const std::function<int32_t(int32_t)>& load) {
  std::vector<int32_t> places;
  for (Term term : terms) {
    for (int32_t& operand : term.operands) {
      if (operand != kNone) operand = places[operand];
    }
    places.push_back(term.primitive == Primitive::kLoad ? load(term.source)
                                                        : index_in(loop.terms, term));
  }
  return places;
}

/// Whether a load has padding along dimension `d`.
bool is_padded(const Access& x, const Shape& sizes, size_t d) {
  return !x.low.empty() && (x.low[d] > 0 || x.high[d] < sizes[d]);
}

/// Orders the dimensions as `leader` lies in memory, and joins those that all accesses let it.
Loop collapsed(Loop loop, const Shape& leader) {
  const Layout shape{.sizes = loop.sizes, .strides = leader};
  Loop result = loop;
  result.sizes.clear();
  std::vector<std::pair<const Access*, Access*>> accesses;
  for_each_access(loop, [&](Access& x) { accesses.emplace_back(&x, nullptr); });
  auto next = accesses.begin();
  for_each_access(result, [&](Access& x) {
    x.strides = x.low = x.high = {};
    next++->second = &x;
  });
  for (const int64_t d : shape.memory_order()) {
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

/// Says where a read leaves its operand. Some of it always lies inside.
void add_padding(Access& load, const lower::Formula::Read& read, const Shape& operand) {
  for (size_t d = 0; d < operand.size(); ++d) {
    load.low.push_back(std::max<int64_t>(-read.starts[d], 0));
    load.high.push_back(std::min(operand[d] - read.starts[d], read.sizes[d]));
  }
  if (load.low == Shape(operand.size()) && load.high == read.sizes) load.low = load.high = {};
  if (!load.low.empty()) load.padding = std::bit_cast<int32_t>(*read.padding);
}

std::optional<Loop> elementwise(const Graph& graph, const Node& node, Assumptions& assumptions) {
  const std::optional<lower::Formula> formula = lower::formula_of(graph, node, assumptions);
  if (!formula) return std::nullopt;
  const Call& call = *node.call;
  Loop loop{.sizes = call.outputs[0].layout.sizes};
  const auto is_broadcast_padding = [&](const lower::Formula::Read& read) {
    return read.padding && read.sizes != loop.sizes;
  };
  if (std::ranges::any_of(formula->reads, is_broadcast_padding)) return std::nullopt;
  const std::vector<int32_t> places = add_terms(loop, formula->terms, [&](int32_t source) {
    const auto& [operand, starts, sizes, padding] = formula->reads[source];
    const Layout& layout = call.operands[operand];
    Access load = operand_access(graph, node, operand, loop.sizes.size());
    for (size_t d = 0; d < starts.size(); ++d) {
      if (layout.sizes[d] > 1) load.shift += starts[d] * layout.strides[d];
    }
    if (padding) add_padding(load, formula->reads[source], layout.sizes);
    for (size_t d = 1; d <= std::min(sizes.size(), loop.sizes.size()); ++d) {
      if (sizes[sizes.size() - d] == 1) load.strides[loop.sizes.size() - d] = 0;
    }
    return add_load(loop, load);
  });
  for (const ValueId value : Graph::outputs_of(node)) {
    const auto& [layout, operand] = call.outputs[value - node.first_output];
    const bool is_whole = layout.covers(graph.values[value].bytes);
    // Elements that overlap in memory are left to ATen, and so is a storage never written before.
    if (!is_whole && (graph.previous(value) == kNone || layout.span() < layout.numel()))
      return std::nullopt;
    const NumberId offset = is_whole ? kNone : graph.uses_of(node)[operand].offset;
    loop.stores.push_back({.to = access(graph, value, offset, layout, loop.sizes.size()),
                           .term = places[formula->results[value - node.first_output]],
                           .base = is_whole ? kNone : graph.previous(value)});
  }
  loop = collapsed(loop, loop.stores[0].to.strides);
  // A transposition has a faster kernel.
  if (call.op->family == "clone" && !loop.loads.empty() && loop.loads[0].strides.back() > 1)
    return std::nullopt;
  assumptions.rely_on(formula->assumed);
  return loop;
}

std::optional<Loop> reduction(const Graph& graph, const Node& node) {
  constexpr int64_t kFewestTerms = 32;
  constexpr int64_t kLongestChain = 2048;  // of float32 additions
  const Call& call = *node.call;
  const Layout& x = call.operands[0];
  const Layout& y = call.outputs[0].layout;
  const int64_t count = x.numel() / y.numel();
  if (count < kFewestTerms) return std::nullopt;
  const Argument* dims = call.find("dim");
  Loop loop{.sizes = x.sizes};
  Access to{.value = node.first_output, .strides = Shape(x.rank())};
  for (int64_t d = 0, kept = 0; d < x.rank() && y.numel() > 1; ++d) {
    const auto names_it = [&](const Argument& dim) {
      return (dim.value + x.rank()) % x.rank() == d;
    };
    const bool is_reduced = std::ranges::any_of(dims->items, names_it);
    if (!is_reduced) to.strides[d] = y.strides[kept];
    if (!is_reduced || y.rank() == x.rank()) ++kept;
  }
  const int32_t term = add_load(loop, operand_access(graph, node, 0, x.rank()));
  const bool averages = lower::definition_of(*call.op).is(lower::kAverages);
  loop.stores.push_back({.to = to, .term = term, .divisor = averages ? count : 1});
  loop = collapsed(loop, loop.loads[0].strides);
  const Shape& strides = loop.stores[0].to.strides;
  const int64_t at_once = strides.back() == 0 ? std::min<int64_t>(loop.sizes.back(), 256) : 1;
  if (strides[0] != 0 && count / at_once > kLongestChain) return std::nullopt;
  return loop;
}

std::optional<Loop> concatenation(const Graph& graph, const Node& node) {
  const Call& call = *node.call;
  const Shape& sizes = call.operands[0].sizes;
  if (call.operands.size() > kMostLoads / 2 ||
      call.operands.size() != call.find("tensors")->items.size() ||
      std::ranges::any_of(call.operands, [&](const Layout& x) { return x.sizes != sizes; })) {
    return std::nullopt;
  }
  Layout part = call.outputs[0].layout;
  const int64_t dim = (call.find("dim")->value + part.rank()) % part.rank();
  const int64_t step = part.strides[dim] * part.sizes[dim] / std::ssize(call.operands);
  if (part.rank() > call.operands[0].rank()) part.strides.erase(part.strides.begin() + dim);
  Loop loop{.sizes = sizes};
  for (int64_t i = 0; i < std::ssize(call.operands); ++i) {
    loop.stores.push_back(
        {.to = {.value = node.first_output, .shift = i * step, .strides = part.strides},
         .term = add_load(loop, operand_access(graph, node, i, sizes.size()))});
  }
  return collapsed(loop, part.strides);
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

}  // namespace

std::optional<Loop> loop_of(const Graph& graph, const Node& node, Assumptions& assumptions) {
  const Call& call = *node.call;
  const lower::Definition& definition = lower::definition_of(*call.op);
  const bool is_sum = definition.is(lower::kSums | lower::kAverages);
  if (!is_sum && !definition.is(lower::kConcatenates)) return elementwise(graph, node, assumptions);
  const auto is_plain = [](const Layout& x) {
    return x.dtype == DType::kF32 && !x.negative && x.numel() > 0;
  };
  if (call.outputs[0].operand != Output::kFresh || !is_plain(call.outputs[0].layout) ||
      call.operands.empty() || !std::ranges::all_of(call.operands, is_plain) ||
      std::ranges::any_of(graph.uses_of(node), [](const Use& use) { return use.value == kNone; })) {
    return std::nullopt;
  }
  // A sum's order follows the loop that it joins, and replicas must round alike.
  if (is_sum) return node.in_lockstep ? std::nullopt : reduction(graph, node);
  return concatenation(graph, node);
}

std::optional<Loop> merge(Loop first, Loop second) {
  if (element_count(first.sizes) != element_count(second.sizes) || !align(first, second))
    return std::nullopt;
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
  const std::vector<int32_t> places = add_terms(first, second.terms, [&](int32_t source) {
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
    is_used[store.term] = true;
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
  return result;
}

}  // namespace lazuli::plan
