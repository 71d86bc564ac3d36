#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <unordered_map>

#include "kernels/kernels.h"
#include "lower/derivation.h"
#include "lower/registry.h"
#include "plan/rules/rewrites.h"

namespace lazuli::plan {
namespace {

bool is_image(const Layout& x) {
  return x.rank() >= 3 && x.rank() <= 5 && x.numel() > 0 && !x.negative;
}

bool is_movable(const Layout& x) {
  return is_image(x) && x.is_contiguous() && !x.is_channels_last();
}

bool follows_images(const Call& call) {
  return lower::definition_of(*call.op).is(lower::kChannelsLast | lower::kChannelsLastNd);
}

/// What an op writes in passing, such as a running mean, comes before what it returns.
int main_output(const Call& call) {
  return call.results.empty() ? 0 : std::max(call.results[0], 0);
}

class Mover {
 public:
  Mover(const Graph& graph, Assumptions& assumptions)
      : graph_(graph), assumptions_(assumptions), readers_(graph), rewriter_(graph, assumptions) {}

  Rewritten run() {
    zero_ = rewriter_.add_constant(0);
    for (const Node& node : graph_.nodes) visit(node);
    return {rewriter_.finish(), std::ssize(moved_)};
  }

 private:
  struct Operand {
    Use use;
    Layout layout;
  };

  /// The forms of a value: with its channels innermost, and as it was recorded, if that exists.
  struct Moved {
    ValueId value;
    Layout recorded;
    ValueId restored;
  };

  void visit(const Node& node) {
    const Call& call = *node.call;
    std::vector<Operand> operands;
    operands.reserve(call.operands.size());
    for (size_t i = 0; i < call.operands.size(); ++i)
      operands.push_back({graph_.uses_of(node)[i], call.operands[i]});
    if (call.op->family == "convolution" || call.op->family == "convolution_backward") {
      if (math_type(call.operands[0].dtype) == DType::kF32 && is_image(call.operands[0]) &&
          is_safe_to_move(call))
        return convolve(node, operands);
    }
    if (std::ranges::none_of(operands,
                             [&](const Operand& x) { return moved_.contains(x.use.value); })) {
      return rewriter_.keep(node);
    }
    const auto formula =
        follows_images(call) ? nullptr : lower::formula_of(graph_, node, assumptions_);
    const bool is_elementwise = formula && formula->reduced.empty();
    if ((is_elementwise || follows_images(call)) && can_follow(node, operands, is_elementwise)) {
      const Layout& result = call.outputs[main_output(call)].layout;
      for (Operand& x : operands) {
        const bool is_written =
            std::ranges::count(call.outputs, &x - operands.data(), &Output::operand) > 0;
        const bool is_whole = x.layout.rank() == result.rank() &&
                              (!is_elementwise || x.layout.span() >= result.numel());
        x = is_whole ? move(x, /*exactly=*/is_written || !is_elementwise) : restore(x);
      }
      return append(node, operands, call.outputs.size());
    }
    // An op that only reads logical elements takes a moved operand that lies at least as well.
    const bool is_sum = lower::definition_of(*call.op).is(lower::kSums);
    const bool is_logical = lower::has_lowering(*call.op) && !follows_images(call) &&
                            std::ranges::all_of(call.outputs, [](const Output& o) {
                              return o.operand == Output::kFresh;
                            });
    for (Operand& x : operands) {
      const std::optional<Operand> view = is_logical ? moved_view(x) : std::nullopt;
      x = view && (is_sum || view->layout.is_contiguous()) ? *view : restore(x);
    }
    append(node, operands, 0);
  }

  /// With the channels last, oneDNN crashes on some dilated convolutions. Its 16-bit ones are
  /// not trusted there either.
  bool is_safe_to_move(const Call& call) const {
    const auto is_one = [](const Argument& item) { return item.value == 1; };
    return (call.operands[0].dtype == DType::kF32 && call.operands[0].rank() < 5 &&
            std::ranges::all_of(call.find("dilation")->items, is_one)) ||
           kernels::prepare(call, assumptions_.machine);
  }

  void convolve(const Node& node, std::vector<Operand> operands) {
    const int64_t weight = node.call->find("weight")->value;
    for (int64_t i = 0; i < std::ssize(operands); ++i) {
      operands[i] = i < weight ? move(operands[i], /*exactly=*/true) : restore(operands[i]);
    }
    append(node, operands, node.call->results[0] == 0 && node.call->op->overload.empty() ? 1 : 0);
  }

  bool can_follow(const Node& node, const std::vector<Operand>& operands, bool is_elementwise) {
    const Call& call = *node.call;
    const Layout& result = call.outputs[main_output(call)].layout;
    const bool takes_any_rank =
        is_elementwise || lower::definition_of(*call.op).is(lower::kChannelsLastNd);
    if (!is_movable(result) || (result.rank() != 4 && !takes_any_rank)) return false;
    for (const ValueId value : Graph::outputs_of(node)) {
      const Layout& layout = call.outputs[value - node.first_output].layout;
      if (layout.rank() == result.rank() &&
          !(is_movable(layout) && layout.covers(graph_.values[value].bytes)))
        return false;
    }
    if (call.find("scales_h") != nullptr && !has_exact_scales(node)) return false;
    const auto is_absent = [](const Operand& x) { return x.use.value == kNone && x.use.reads; };
    return std::ranges::none_of(operands, is_absent) &&
           std::ranges::any_of(operands, [&](const Operand& x) {
             const std::optional<Operand> view =
                 x.layout.rank() == result.rank() ? moved_view(x) : std::nullopt;
             return view && view->layout.sizes[1] > 1 && view->layout.strides[1] == 1;
           });
  }

  /// ATen's kernels for the two layouts disagree about a factor that was rounded to give the size.
  bool has_exact_scales(const Node& node) {
    return std::ranges::all_of(std::array{"scales_h", "scales_w"}, [&](const char* name) {
      const Argument& scale = *node.call->find(name);
      if (!scale.is_number()) return true;
      const NumberId id = node.first_number + static_cast<NumberId>(scale.value);
      const auto factor = std::bit_cast<double>(graph_.numbers[id]);
      if (assumptions_.changing[id] || (factor != std::floor(factor))) return false;
      assumptions_.relied_on.push_back(id);
      return true;
    });
  }

  /// The same elements in the value's moved form, if strides can say where they are.
  std::optional<Operand> moved_view(Operand x) {
    const auto found = moved_.find(x.use.value);
    if (found == moved_.end() || !x.use.reads || found->second.recorded.dtype != x.layout.dtype)
      return std::nullopt;
    const Layout& image = found->second.recorded;
    const int64_t channels = image.sizes[1];
    const int64_t plane = image.numel() / image.sizes[0] / channels;
    const std::array sizes{image.sizes[0], channels, plane};
    const std::array<int64_t, 3> before{channels * plane, plane, 1};
    const std::array<int64_t, 3> after{channels * plane, 1, channels};

    const bool is_part = !x.layout.spans(image.bytes());
    if (is_part && assumptions_.changing[x.use.offset]) return std::nullopt;
    std::array<int64_t, 3> last{};
    int64_t offset = 0;
    for (size_t axis = 0; axis < 3; ++axis) {
      last[axis] = graph_.numbers[x.use.offset] / before[axis] % sizes[axis];
      offset += last[axis] * after[axis];
    }
    for (int64_t d = 0; d < x.layout.rank(); ++d) {
      int64_t& stride = x.layout.strides[d];
      if (x.layout.sizes[d] == 1 || stride == 0) continue;
      const size_t axis = stride >= before[0] ? 0 : stride >= before[1] ? 1 : 2;
      last[axis] += (x.layout.sizes[d] - 1) * (stride / before[axis]);
      if (stride % before[axis] != 0 || last[axis] >= sizes[axis]) return std::nullopt;
      stride = stride / before[axis] * after[axis];
    }
    if (is_part) assumptions_.relied_on.push_back(x.use.offset);
    x.use = {found->second.value, offset == 0 ? zero_ : rewriter_.add_constant(offset)};
    return x;
  }

  /// The operand with its channels innermost, and if `exactly` also dense.
  Operand move(const Operand& x, bool exactly) {
    const Layout layout = x.layout.channels_last();
    if (!x.use.reads) return {x.use, layout};
    if (x.layout.numel() == 0 || x.use.value == kNone) return restore(x);
    const std::optional<Operand> view = moved_view(x);
    Operand source = view ? *view : restore(x);
    if (source.layout.is_channels_last()) return {source.use, layout};
    if (!exactly && source.layout.strides[1] == 1) return source;
    const ValueId value = copy(source, layout);
    if (is_movable(x.layout) && x.layout.covers(graph_.values[x.use.value].bytes)) {
      moved_.try_emplace(x.use.value, Moved{value, x.layout, x.use.value});
    }
    return {{value, zero_}, layout};
  }

  Operand restore(Operand x) {
    if (x.use.reads) x.use.value = restore(x.use.value);
    return x;
  }

  ValueId restore(ValueId value) {
    const auto found = moved_.find(value);
    if (found == moved_.end()) return value;
    auto& [moved, recorded, restored] = found->second;
    if (restored != kNone) return restored;
    restored = copy({{moved, zero_}, recorded.channels_last()}, recorded);
    rewriter_.value(restored).recorded_as = graph_.values[value].recorded_as;
    return restored;
  }

  ValueId copy(const Operand& from, const Layout& layout) {
    const ValueId to = rewriter_.add_value(layout.bytes());
    Call call{.op = made_up({"aten::clone", "", "clone", {"self", "memory_format"}}),
              .arguments = {{.kind = Argument::Kind::kTensor}, {}},
              .operands = {from.layout},
              .outputs = {{layout}},
              .results = {0}};
    rewriter_.append({.call = std::make_shared<const Call>(std::move(call)), .first_output = to},
                     {&from.use, 1});
    return to;
  }

  /// Moves the images among the node's first `count` outputs.
  void append(Node node, const std::vector<Operand>& operands, size_t count) {
    Call call = *node.call;
    call.prepared = nullptr;
    std::vector<Use> uses;
    for (size_t i = 0; i < operands.size(); ++i) {
      uses.push_back(operands[i].use);
      call.operands[i] = operands[i].layout;
    }
    for (size_t i = 0; i < count; ++i) {
      auto& [layout, operand] = call.outputs[i];
      if (!is_movable(layout)) continue;
      const ValueId value = node.first_output + static_cast<ValueId>(i);
      moved_.emplace(value, Moved{value, layout, kNone});
      layout = layout.channels_last();
      rewriter_.value(value).is_channels_last = true;
    }
    node.call = std::make_shared<const Call>(std::move(call));
    rewriter_.append(node, uses);
    for (const ValueId value : Graph::outputs_of(node)) {
      if (readers_.is_output(value)) rewriter_.replace(value, restore(value));
    }
  }

  const Graph& graph_;
  Assumptions& assumptions_;
  Readers readers_;
  Rewriter rewriter_;
  std::unordered_map<ValueId, Moved> moved_;
  NumberId zero_ = kNone;
};

}  // namespace

Rewritten carry_channels_last(const Graph& graph, Assumptions& assumptions) {
  return Mover(graph, assumptions).run();
}

}  // namespace lazuli::plan
