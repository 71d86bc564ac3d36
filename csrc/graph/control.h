#pragma once

#include <vector>

#include "graph/graph.h"

namespace lazuli {

/// What a loop or a branch runs. Its call's operands and outputs are whole storages, and its
/// numbers are those of its bodies, one after another, for each of `count` iterations.
struct Control {
  enum class Kind : uint8_t {
    kScan,   ///< runs its body `count` times
    kWhile,  ///< runs its body for as long as its first parameter, a bool, holds
    kCond,   ///< runs its second body if its first operand, a bool, holds, and else its first
  };

  /// Where an input of a body comes from.
  struct Parameter {
    /// One of the call's operands, or one for each iteration.
    std::vector<int> operands;
    /// If it is carried, the index of the body's output that takes its place after an iteration.
    int result = kNone;
  };

  struct Body {
    Graph graph;
    std::vector<Parameter> parameters;  ///< for each of the graph's inputs
    NumberId first_number = 0;          ///< among its call's
    /// The numbers of a `kWhile` that are random keys. An iteration makes its own of them, by its
    /// second parameter, an int64.
    std::vector<NumberId> keys;
  };

  /// An output of the call: the body's output number `result`, in this iteration.
  struct Result {
    int result;
    int64_t iteration = 0;
  };

  Kind kind;
  int64_t count = 1;
  std::vector<Body> bodies;
  std::vector<Result> results;  ///< for each of the call's outputs
};

/// The numbers of a node's graph that number `id` of its body stands for, one for each iteration.
std::vector<NumberId> outer_numbers(const Node& node, const Control::Body& body, NumberId id);
/// Whether that number differs between iterations.
bool differs(const Graph& graph, const Node& node, const Control::Body& body, NumberId id);
/// For each number of a body: whether it does, or is `changing` in the node's graph.
std::vector<bool> changing_in(const Graph& graph, const Node& node, const Control::Body& body,
                              const std::vector<bool>& changing);

}  // namespace lazuli
