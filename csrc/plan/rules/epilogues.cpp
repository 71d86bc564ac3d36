#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/kernels.h"
#include "plan/rules/rewrites.h"

namespace lazuli::plan {
namespace {

using Kind = Argument::Kind;

/// A node that is taking over the work of those after it.
struct Fusion {
  Node node;
  Call call;
  std::vector<Use> uses;
  ValueId result;  ///< the value of the old graph that its first result now equals
  std::vector<NumberId> assumed;

  void add(const std::string& name, const Argument& argument) {
    Operator op = *call.op;
    op.family = "fused";
    op.argument_names.push_back(name);
    call.op = made_up(op);
    call.arguments.push_back(argument);
  }
  void add_number(const std::string& name, NumberId id, DType dtype = DType::kF64) {
    add(name, {.kind = Kind::kNumber, .dtype = dtype, .value = id - node.first_number});
  }
  void add_tensor(const std::string& name, const Use& use, const Layout& layout) {
    add(name, {.kind = Kind::kTensor, .value = std::ssize(uses)});
    uses.push_back(use);
    call.operands.push_back(layout);
  }
};

class Folder {
 public:
  Folder(const Graph& graph, Assumptions& assumptions)
      : graph_(graph),
        assumptions_(assumptions),
        readers_(graph),
        rewriter_(graph, assumptions),
        is_folded_(graph.nodes.size()) {}

  Graph run() {
    for (here_ = 0; here_ < std::ssize(graph_.nodes); ++here_) {
      if (is_folded_[here_]) continue;
      const Node& node = graph_.nodes[here_];
      const std::string& name = node.call->op->name;
      const bool is_product = name == "aten::mm" || name == "aten::addmm";
      const bool clamps =
          is_product || name == "aten::convolution" || name == "aten::native_batch_norm";
      if ((!clamps && name != "aten::nll_loss_backward") || !node.call->op->overload.empty()) {
        rewriter_.keep(node);
        continue;
      }
      const ValueId result = node.first_output + node.call->results[0];
      Fusion fusion{node, *node.call, rewriter_.uses_of(node), result};
      fusion.call.prepared = nullptr;
      if (name == "aten::mm") fold(fusion, &Folder::addition);
      if (name == "aten::convolution") fold(fusion, &Folder::batch_norm);
      fold(fusion, clamps ? &Folder::clamp : &Folder::log_softmax_gradient);
      if (fusion.result != result)
        fusion.node.call = std::make_shared<const Call>(std::move(fusion.call));
      rewriter_.append(fusion.node, fusion.uses);
      rewriter_.replace(fusion.result, result);
      rewriter_.value(result).recorded_as = graph_.values[fusion.result].recorded_as;
      rewriter_.value(result).is_channels_last = graph_.values[fusion.result].is_channels_last;
      assumptions_.rely_on(fusion.assumed);
    }
    return rewriter_.finish();
  }

 private:
  /// `operand` is the one by which `next` reads the result.
  using Pattern = bool (Folder::*)(Fusion&, const Node& next, int64_t operand);

  void fold(Fusion& fusion, Pattern pattern) {
    const NodeId id = readers_.only(fusion.result);
    if (id == kNone || is_folded_[id]) return;
    const Node& next = graph_.nodes[id];
    const Call& call = *next.call;
    const auto uses = graph_.uses_of(next);
    const auto reads_result = [&](const Use& use) {
      return use.reads && use.value == fusion.result;
    };
    const int64_t operand = std::ranges::find_if(uses, reads_result) - uses.begin();
    const auto is_ready = [&](const Use& use) {
      return reads_result(use) || (use.value != kNone && graph_.values[use.value].producer < here_);
    };
    const auto is_unused = [&](ValueId value) {
      return value == next.first_output || readers_.is_unused(value);
    };
    const int64_t bytes = graph_.values[fusion.result].bytes;
    if (call.outputs.empty() || call.outputs[0].layout != call.operands[operand] ||
        call.operands[operand].dtype != DType::kF32 || call.operands[operand].negative ||
        !call.operands[operand].covers(bytes) || graph_.values[next.first_output].bytes != bytes ||
        !std::ranges::all_of(uses, is_ready) ||
        !std::ranges::all_of(Graph::outputs_of(next), is_unused)) {
      return;
    }
    Fusion larger = fusion;
    if (!(this->*pattern)(larger, next, operand) || !kernels::prepare(larger.call)) return;
    fusion = std::move(larger);
    fusion.result = next.first_output;
    is_folded_[id] = true;
  }

  /// The value of a number that has never changed, on which the fusion then relies.
  std::optional<double> known(Fusion& fusion, const Node& node, std::string_view name) const {
    const Argument& argument = *node.call->find(name);
    const NumberId id = node.first_number + static_cast<NumberId>(argument.value);
    if (argument.kind != Kind::kNumber || assumptions_.changing[id]) return std::nullopt;
    fusion.assumed.push_back(id);
    const int64_t bits = graph_.numbers[id];
    return is_float(argument.dtype) ? std::bit_cast<double>(bits) : static_cast<double>(bits);
  }

  NumberId constant(double value) { return rewriter_.add_constant(std::bit_cast<int64_t>(value)); }

  bool addition(Fusion& fusion, const Node& next, int64_t operand) {
    const Call& call = *next.call;
    if (call.op->family != "add" || call.op->overload != "Tensor" || call.operands.size() != 2 ||
        known(fusion, next, "alpha") != 1) {
      return false;
    }
    const Layout& product = fusion.call.outputs[0].layout;
    const Layout& sum = call.operands[operand];
    Layout other = call.operands[1 - operand];
    if (other == sum) {
      other = product;
    } else if (!sum.is_contiguous() || sum.sizes.empty() || sum.sizes.back() != product.sizes[1] ||
               other.sizes != Shape{product.sizes[1]}) {
      return false;
    }
    fusion.add_tensor("addend", rewriter_.uses_of(next)[1 - operand], other);
    return other.dtype == DType::kF32;
  }

  bool batch_norm(Fusion& fusion, const Node& next, int64_t operand) {
    const Call& call = *next.call;
    if (call.op->name != "aten::native_batch_norm" || operand != 0 ||
        call.find("training")->value != 0 || call.operands[0] != fusion.call.outputs[0].layout) {
      return false;
    }
    for (const auto& [theirs, ours] : {std::pair{"weight", "norm_weight"},
                                       {"bias", "norm_bias"},
                                       {"running_mean", "running_mean"},
                                       {"running_var", "running_var"}}) {
      const Argument& argument = *call.find(theirs);
      if (argument.kind != Kind::kTensor) continue;
      fusion.add_tensor(ours, rewriter_.uses_of(next)[argument.value],
                        call.operands[argument.value]);
    }
    const Argument& eps = *call.find("eps");
    fusion.add_number("eps", next.first_number + static_cast<NumberId>(eps.value), eps.dtype);
    return fusion.call.find("running_mean") != nullptr &&
           fusion.call.find("running_var") != nullptr;
  }

  bool clamp(Fusion& fusion, const Node& next, int64_t /*operand*/) {
    const std::string& family = next.call->op->family;
    if (family == "relu") {
      fusion.add_number("low", constant(0));
      return true;
    }
    if (family != "hardtanh") return false;
    const std::optional<double> low = known(fusion, next, "min_val");
    const std::optional<double> high = known(fusion, next, "max_val");
    if (!low || !high || !std::islessequal(*low, *high)) return false;
    fusion.add_number("low", constant(*low));
    fusion.add_number("high", constant(*high));
    return true;
  }

  bool log_softmax_gradient(Fusion& fusion, const Node& next, int64_t operand) {
    const Call& call = *next.call;
    const Layout& logs = fusion.call.operands[1];
    if (call.op->family != "_log_softmax_backward_data" || operand != 0 || logs.rank() != 2 ||
        call.find("dim")->value % 2 == 0 || call.operands[0] != logs || call.operands[1] != logs ||
        rewriter_.uses_of(next)[1].value != fusion.uses[1].value ||
        !logs.covers(graph_.values[graph_.uses_of(next)[1].value].bytes)) {
      return false;
    }
    fusion.call.op =
        made_up({"lazuli::cross_entropy_backward", "", "fused", fusion.call.op->argument_names});
    return true;
  }

  const Graph& graph_;
  Assumptions& assumptions_;
  Readers readers_;
  Rewriter rewriter_;
  std::vector<bool> is_folded_;
  NodeId here_ = 0;
};

}  // namespace

Graph fold_epilogues(const Graph& graph, Assumptions& assumptions) {
  return Folder(graph, assumptions).run();
}

}  // namespace lazuli::plan
