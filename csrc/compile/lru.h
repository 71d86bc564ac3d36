#pragma once

#include <list>
#include <unordered_map>

#include <ranges>
#include "graph/graph.h"

namespace lazuli::compile {

/// What is kept about each of the graphs seen lately, in so many entries for so many nodes at most.
template <class Entry>
class Lru {
 public:
  /// Makes the entry the latest. It is `Entry(graph)` if it is new.
  Entry& touch(const Hash& key, const Graph& graph, size_t capacity) {
    constexpr size_t kMostNodes = 1 << 17;
    const auto [found, is_new] = index_.try_emplace(key);
    if (is_new) {
      found->second = items_.insert(items_.begin(), {key, graph.nodes.size(), Entry(graph)});
      nodes_ += graph.nodes.size();
    } else {
      items_.splice(items_.begin(), items_, found->second);
    }
    while (items_.size() > 1 && (items_.size() > capacity || nodes_ > kMostNodes)) {
      nodes_ -= items_.back().nodes;
      index_.erase(items_.back().key);
      items_.pop_back();
    }
    return items_.front().entry;
  }

  size_t size() const { return items_.size(); }
  auto entries() { return items_ | std::views::transform(&Item::entry); }

 private:
  struct Item {
    Hash key;
    size_t nodes;
    Entry entry;
  };

  std::list<Item> items_;  ///< the most recently seen first
  std::unordered_map<Hash, typename std::list<Item>::iterator, Hash::Hasher> index_;
  size_t nodes_ = 0;
};

}  // namespace lazuli::compile
