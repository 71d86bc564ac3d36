#pragma once

#include <memory>
#include <vector>

#include "compile/lru.h"
#include "compile/structure.h"
#include "plan/planner.h"

namespace lazuli::compile {

/// Remembers the graphs seen so far, and decides when each is compiled and when its compiled form
/// takes over. The decisions count occurrences and never look at a clock. It is not thread-safe.
class ProgramCache {
 public:
  struct Choice {
    RunnablePtr runnable;
    /// Its first run, at which the caller waits for the compiler and reports its errors.
    bool is_new = false;
  };

  explicit ProgramCache(int device) : device_(device) {}

  /// How to run this occurrence of `graph`. With `compile_now` it is compiled even at first sight.
  /// `draft`, if any, has followed its recording.
  /// A step that `is_replayed` gets no pieces, since no recording would hide their launches.
  Choice choose(const std::shared_ptr<const Graph>& graph, bool compile_now, bool is_replayed,
                Draft* draft);
  /// Compiles every graph that has repeated, for use from its next occurrence on.
  std::vector<RunnablePtr> compile_repeated();
  void clear() { *this = ProgramCache(device_); }

 private:
  /// A compiled form, valid for the numbers that it assumes.
  struct Variant {
    RunnablePtr runnable;
    int64_t due = 0;  ///< the occurrence from which it is used
    bool announced = false;
  };

  /// A graph, at one set of sizes.
  struct Entry {
    explicit Entry(const Graph& graph) : occurrences(graph) {}

    Occurrences occurrences;
    int64_t next_review = 0;  ///< the occurrence at which compiling is next considered
    /// How often its structure had come before it first did.
    int64_t predecessors = 0;
    /// Kept from the second occurrence on, if its sizes are steady.
    std::shared_ptr<const Graph> latest;
    RunnablePtr uncompiled;
    std::vector<Variant> variants;
  };

  Entry& count(const Graph& graph);
  std::optional<Choice> compiled(Entry& entry, const std::shared_ptr<const Graph>& graph,
                                 bool compile_now, bool is_replayed, bool has_other_sizes);
  static Variant* find_variant(Entry& entry, const Graph& graph);
  Variant& add_variant(Entry& entry, plan::Program program, int64_t due) const;
  Runnable start_compiling(plan::Program program) const;
  void review(Entry& entry, bool has_other_sizes);

  int device_;
  Lru<Entry> entries_;
  Lru<Structure> structures_;
  /// A graph is compiled once it has run for as long as its compile will take. So that small
  /// compiles need not wait for that, this many seconds may be spent on them in advance.
  double advance_ = 0.5;
};

}  // namespace lazuli::compile
