#pragma once

#include <optional>

#include "plan/base/program.h"
#include "plan/base/rewriter.h"

/// XLA's compile time grows with the size of a region. These passes cut one that repeats itself, as
/// a stack of layers does, into *pieces* that lower to equal text, and so share an executable.
namespace lazuli::plan {

/// Instructions that take all the nodes of a graph, in order.
struct Schedule {
  Graph graph;
  std::vector<Instruction> instructions;
};

/// Applies the passes below. Nothing, unless they save much compiling and cost little at run time.
std::optional<Schedule> cut_at_repeats(const Graph& graph,
                                       std::span<const Instruction> instructions,
                                       Assumptions& assumptions);

/// Gives each tensor of a fused optimizer a node of its own.
Schedule split_optimizers(const Graph& graph, std::span<const Instruction> instructions,
                          Assumptions& assumptions);

/// A `foreach` optimizer does one op to all tensors, and then the next. This brings the elementwise
/// work for each result together, so that a cut can leave it fused.
Schedule order_by_result(const Schedule& schedule, Assumptions& assumptions);

/// The pieces of the region that has the nodes from `begin` to `end`, each as its first node.
std::vector<NodeId> find_pieces(const Graph& graph, std::span<const Hash> keys, NodeId begin,
                                NodeId end);

/// Autocast casts an input once for each product that reads it. XLA would merge those casts, and
/// then copy the result for each name under which it leaves the piece.
Schedule share_casts(const Schedule& schedule, Assumptions& assumptions);

/// Has a piece repeat the elementwise work of an earlier one, where storing its result would take
/// more. Within one region XLA does that by itself, as for what a backward pass has saved.
Schedule recompute_across_cuts(const Schedule& schedule, Assumptions& assumptions);

/// Whether XLA fuses it into its readers: it is elementwise work, or plain data movement.
bool is_fusible(const Node& node);
/// A matrix product, a convolution or attention, whose operands and results are all stored.
bool is_product(const Node& node);
bool is_fused_optimizer(const Call& call);

/// A `Rewriter` that also gathers the nodes into instructions.
class ScheduleWriter : public Rewriter {
 public:
  using Rewriter::Rewriter;

  /// Ends an instruction of the kind of `model`, which has the nodes that were added since the
  /// last.
  void close(const Instruction& model);
  Schedule finish_schedule() { return {finish(), std::move(instructions_)}; }

 private:
  std::vector<Instruction> instructions_;
  NodeId closed_ = 0;
};

}  // namespace lazuli::plan
