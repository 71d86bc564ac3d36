#pragma once

#include "plan/sizing/plan.h"

namespace lazuli::plan {

/// Fits a plan to a graph of its structure. Only the instructions whose sizes differ are made
/// again. It can work alongside the recorder, and another thread may then run the instructions that
/// are ready.
class Sizer {
 public:
  /// It fills in `program`, which must outlive it.
  Sizer(std::shared_ptr<const Plan> plan, Program& program);

  /// Takes the nodes that have been recorded since, which must be as the plan's but for their
  /// sizes, and makes the instructions of the head start that need no more. False if the sizes
  /// affect a rewrite, which only the whole graph can settle; the sizer is then spent.
  bool follow(const Graph& recorded);

  /// The same for all the rest. Also false if a number differs that the plan assumes.
  bool finish(const Graph& recorded);

  /// In place of both: applies the rules afresh. False unless they do as they did for the plan.
  bool finish_by_rewriting(const Graph& recorded);

  /// Whether a loop had to be given up, because its ops no longer fit together.
  bool has_lost_loops() const { return has_lost_loops_; }

 private:
  bool take(const Graph& recorded, NodeId id);
  bool is_unchanged(const Instruction& instruction) const;
  std::optional<Loop> loop_again(const Instruction& instruction);
  void size_next();
  bool size_rest(const Graph& recorded);

  std::shared_ptr<const Plan> plan_;
  Program& program_;
  std::shared_ptr<Graph> graph_;
  Assumptions assumptions_;
  NodeId taken_ = 0;
  size_t ready_ = 0;
  bool has_lost_loops_ = false;
};

}  // namespace lazuli::plan
