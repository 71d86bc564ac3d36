#include <algorithm>
#include <optional>
#include <unordered_map>

#include "plan/rules/rewrites.h"

namespace lazuli::plan {
namespace {

/// An operand with zeros around it.
struct Padded {
  Use use;
  Layout inner;
  Layout outer;
  Shape start;  ///< of the operand within the whole
};

/// `source` in the place of `part`, if that is a box of `whole` at this offset. It may lack
/// dimensions, as a selection does.
std::optional<Padded> place(const Use& use, const Layout& source, const Layout& part,
                            int64_t offset, const Layout& whole) {
  Padded padded{.use = use, .inner = source, .outer = whole, .start = Shape(whole.rank())};
  padded.inner.sizes.assign(whole.rank(), 1);
  padded.inner.strides.assign(whole.rank(), 0);
  int64_t placed = 1;
  for (int64_t d = 0; d < whole.rank(); ++d) {
    if (whole.sizes[d] == 1) continue;
    padded.start[d] = offset / whole.strides[d] % whole.sizes[d];
    for (int64_t p = 0; p < part.rank(); ++p) {
      if (part.sizes[p] == 1 || part.strides[p] != whole.strides[d]) continue;
      padded.inner.sizes[d] = part.sizes[p];
      padded.inner.strides[d] = source.strides[p];
    }
    if (padded.start[d] + padded.inner.sizes[d] > whole.sizes[d]) return std::nullopt;
    placed *= padded.inner.sizes[d];
  }
  return placed == part.numel() ? std::optional(padded) : std::nullopt;
}

class Padder {
 public:
  Padder(const Graph& graph, Assumptions& assumptions)
      : graph_(graph), assumptions_(assumptions), readers_(graph), rewriter_(graph, assumptions) {}

  Rewritten run() {
    for (const Node& node : graph_.nodes) {
      std::optional<Padded> padded = match(node);
      if (!padded) {
        rewriter_.keep(node);
        continue;
      }
      assumptions_.relied_on.push_back(graph_.uses_of(node)[0].offset);
      const auto earlier = padded_.find(padded->use.value);
      if (earlier != padded_.end() && is_same_view(padded->inner, earlier->second.outer)) {
        std::ranges::transform(padded->start, earlier->second.start, padded->start.begin(),
                               std::plus());
        padded->use = earlier->second.use;
        padded->inner = earlier->second.inner;
      }
      append(node, padded_[node.first_output] = *padded);
    }
    return {remove_dead_work(rewriter_.finish(), assumptions_), std::ssize(padded_)};
  }

 private:
  static bool is_same_view(const Layout& a, const Layout& b) {
    if (a.sizes != b.sizes) return false;
    for (int64_t d = 0; d < a.rank(); ++d) {
      if (a.sizes[d] != 1 && a.strides[d] != b.strides[d]) return false;
    }
    return true;
  }

  std::optional<Padded> match(const Node& node) const {
    const Call& call = *node.call;
    if (call.op->name != "aten::copy_" || call.operands.size() != 2) return std::nullopt;
    const Use& target = graph_.uses_of(node)[0];
    const Use& source = graph_.uses_of(node)[1];
    if (target.value == kNone || !target.reads || source.value == kNone ||
        graph_.values[target.value].producer == kNone || graph_.previous(target.value) != kNone ||
        readers_.only(target.value) == kNone || assumptions_.changing[target.offset]) {
      return std::nullopt;
    }
    const Call& filler = *graph_.nodes[graph_.values[target.value].producer].call;
    const Layout& whole = filler.outputs[0].layout;
    const auto is_plain = [&](const Layout& x) { return x.dtype == whole.dtype && !x.negative; };
    if (filler.op->family != "zero" || !whole.covers(graph_.values[target.value].bytes) ||
        (whole.dtype != DType::kF32 && whole.dtype != DType::kF64) || whole.negative ||
        !std::ranges::all_of(call.operands, is_plain) ||
        call.operands[0].sizes != call.operands[1].sizes) {
      return std::nullopt;
    }
    return place(source, call.operands[1], call.operands[0], graph_.numbers[target.offset], whole);
  }

  void append(Node node, const Padded& padded) {
    using Kind = Argument::Kind;
    Argument amounts{.kind = Kind::kList};
    for (int64_t d = padded.outer.rank(); d-- > 0;) {
      const int64_t after = padded.outer.sizes[d] - padded.start[d] - padded.inner.sizes[d];
      amounts.items.push_back({.kind = Kind::kInteger, .value = padded.start[d]});
      amounts.items.push_back({.kind = Kind::kInteger, .value = after});
    }
    node.call = std::make_shared<const Call>(Call{
        .op = made_up({"aten::constant_pad_nd", "", "constant_pad_nd", {"self", "pad", "value"}}),
        .arguments = {{.kind = Kind::kTensor},
                      amounts,
                      {.kind = Kind::kNumber, .dtype = DType::kF64}},
        .operands = {padded.inner},
        .outputs = {{padded.outer}},
        .results = {0},
        .number_count = 1});
    node.first_number = rewriter_.add_constant(0);
    rewriter_.append(node, {&padded.use, 1});
  }

  const Graph& graph_;
  Assumptions& assumptions_;
  Readers readers_;
  Rewriter rewriter_;
  std::unordered_map<ValueId, Padded> padded_;
};

}  // namespace

Rewritten pad_instead_of_filling(const Graph& graph, Assumptions& assumptions) {
  return Padder(graph, assumptions).run();
}

}  // namespace lazuli::plan
