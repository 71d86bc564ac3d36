#pragma once

#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "plan/planner.h"

namespace lazuli::compile {

struct Runnable;

/// Remembers the graphs seen so far, and decides when each is compiled and when its compiled form
/// takes over. The decisions count occurrences and never look at a clock. It is not thread-safe.
class ProgramCache {
 public:
  using RunnablePtr = std::shared_ptr<const Runnable>;

  struct Choice {
    RunnablePtr runnable;
    /// Its first run, at which the caller waits for the compiler and reports its errors.
    bool is_new = false;
  };

  explicit ProgramCache(int device) : device_(device) {}

  /// How to run this occurrence of `graph`. With `compile_now` it is compiled even at first sight.
  Choice choose(const std::shared_ptr<const Graph>& graph, bool compile_now);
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

  struct Entry {
    Hash hash;
    size_t nodes = 0;
    int64_t occurrences = 0;
    int64_t next_review = 0;  ///< the occurrence at which compiling is next considered
    std::vector<int64_t> numbers;
    std::vector<bool> changing;
    std::shared_ptr<const Graph> latest;  ///< kept from the second occurrence on
    RunnablePtr uncompiled;
    bool is_fused = false;  ///< whether `uncompiled` has loops and rewrites
    std::vector<Variant> variants;
  };

  Entry& count(const std::shared_ptr<const Graph>& graph);
  static Variant* find_variant(Entry& entry, const Graph& graph);
  Variant& add_variant(Entry& entry, plan::Program program, int64_t due) const;
  Runnable start_compiling(plan::Program program) const;
  static RunnablePtr uncompiled(Entry& entry, const std::shared_ptr<const Graph>& graph);
  void review(Entry& entry);

  int device_;
  std::list<Entry> entries_;  ///< the most recently seen first
  std::unordered_map<Hash, std::list<Entry>::iterator, Hash::Hasher> index_;
  size_t total_nodes_ = 0;
  /// A graph is compiled once it has run for as long as its compile will take. So that small
  /// compiles need not wait for that, this many seconds may be spent on them in advance.
  double advance_ = 0.5;
};

}  // namespace lazuli::compile
