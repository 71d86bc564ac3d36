#include <algorithm>
#include <set>
#include <unordered_map>

#include "plan/fusion/loop_algebra.h"
#include "plan/fusion/passes.h"

namespace lazuli::plan {
namespace {

/// Gathers instructions in order. A loop joins the last instruction that it depends on, or else
/// goes last, and draws in the earlier loops that only it has read so far.
class Fuser {
 public:
  explicit Fuser(const Graph& graph) : graph_(graph) {}

  void add(Instruction instruction, std::optional<Loop> loop) {
    std::set<size_t, std::greater<>> producers;
    std::set<size_t, std::greater<>> old_readers;  // of what it overwrites
    for (const NodeId id : instruction.nodes) {
      graph_.for_each_read(graph_.nodes[id], [&](ValueId value) {
        if (const auto found = makers_.find(value); found != makers_.end())
          producers.insert(place(found->second));
      });
      for (const ValueId value : Graph::outputs_of(graph_.nodes[id])) {
        for (const size_t reader : readers_[graph_.previous(value)])
          old_readers.insert(place(reader));
      }
    }
    const size_t self = groups_.size();
    if (loop) instruction.merges = instruction.nodes;
    groups_.push_back(
        {.instruction = std::move(instruction), .loop = std::move(loop), .place = self});
    if (!groups_[self].loop) last_call_ = self;
    for (const NodeId id : groups_[self].instruction.nodes) {
      graph_.for_each_read(graph_.nodes[id],
                           [&](ValueId value) { readers_[value].push_back(self); });
      for (const ValueId value : Graph::outputs_of(graph_.nodes[id])) makers_[value] = self;
    }

    if (!producers.empty() && (old_readers.empty() || *old_readers.begin() <= *producers.begin())) {
      join(*producers.begin(), self, *producers.begin());
    }
    for (const size_t producer : producers) {
      if (producer != place(self) && may_delay(producer)) join(producer, place(self), place(self));
    }
    producers.merge(old_readers);
    for (const size_t other : producers) {
      if (place(other) != place(self)) groups_[place(other)].is_pinned = true;
    }
  }

  std::vector<Instruction> finish(const Readers& readers) {
    std::vector<Instruction> instructions;
    for (size_t i = 0; i < groups_.size(); ++i) {
      if (groups_[i].place != i) continue;
      Instruction& instruction = instructions.emplace_back(std::move(groups_[i].instruction));
      if (!groups_[i].loop) continue;
      std::ranges::sort(instruction.nodes);
      instruction.loop = pruned(*groups_[i].loop, [&](ValueId value) {
        const auto is_inside = [&](NodeId id) {
          return std::ranges::binary_search(instruction.nodes, id);
        };
        return readers.is_output(value) || !std::ranges::all_of(readers.of(value), is_inside);
      });
    }
    return instructions;
  }

 private:
  struct Group {
    Instruction instruction;
    std::optional<Loop> loop;
    size_t place;            ///< its own index, or that of the group that it has joined
    bool is_pinned = false;  ///< a later instruction depends on it
  };

  size_t place(size_t group) {
    while (groups_[group].place != group) group = groups_[group].place;
    return group;
  }

  /// Past other calls, a loop may not keep more temporaries alive than the one that it makes.
  bool may_delay(size_t index) const {
    const Group& group = groups_[index];
    if (group.is_pinned || !group.loop) return false;
    const auto is_temporary = [&](const Loop::Access& load) {
      return load.value != kNone && graph_.values[load.value].producer != kNone &&
             graph_.values[load.value].bytes >= element_count(group.loop->sizes);
    };
    return index > last_call_ || std::ranges::count_if(group.loop->loads, is_temporary) <= 1;
  }

  void join(size_t first, size_t second, size_t target) {
    if (!groups_[first].loop || !groups_[second].loop) return;
    std::optional<Loop> merged = merge(*groups_[first].loop, *groups_[second].loop);
    if (!merged) return;
    std::vector<NodeId> merges = std::move(groups_[first].instruction.merges);
    std::ranges::copy(groups_[second].instruction.merges, std::back_inserter(merges));
    merges.push_back(kNone);
    groups_[target].instruction.merges = std::move(merges);
    Group& gone = groups_[first + second - target];
    groups_[target].loop = std::move(merged);
    std::ranges::copy(gone.instruction.nodes,
                      std::back_inserter(groups_[target].instruction.nodes));
    gone = {.place = target};
  }

  const Graph& graph_;
  std::vector<Group> groups_;
  std::unordered_map<ValueId, size_t> makers_;
  std::unordered_map<ValueId, std::vector<size_t>> readers_;
  size_t last_call_ = 0;
};

}  // namespace

std::vector<Instruction> fuse_loops(const Graph& graph, const Readers& readers,
                                    std::vector<Instruction> instructions, const NodeLoops& loops) {
  Fuser fuser(graph);
  for (Instruction& instruction : instructions) {
    std::optional<Loop> loop =
        instruction.region == kNone ? loops[instruction.nodes[0]] : std::nullopt;
    fuser.add(std::move(instruction), std::move(loop));
  }
  return fuser.finish(readers);
}

}  // namespace lazuli::plan
