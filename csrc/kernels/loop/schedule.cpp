#include "kernels/loop/schedule.h"

#include <numeric>

namespace lazuli::kernels::LAZULI_ISA {
namespace {

using Step = Schedule::Step;

constexpr int64_t kBlockBytes = 2048;
/// The elements of one task. They fix the order of sums, whatever the number of threads.
constexpr int64_t kTask = 16 << 10;

/// Blocks hold whole lines, or lines whole blocks, where that is possible. They always hold whole
/// rows.
int64_t block_size(const Loop& loop, int64_t usual) {
  if (loop.row > 1) {
    const int64_t unit = std::lcm(loop.row, kChunk);
    const int64_t step = unit <= 4 * usual ? unit : loop.row;
    return std::max<int64_t>(2 * usual / step, 1) * step;
  }
  if (loop.sizes.size() == 1 || loop.is_epilogue) return usual;
  const int64_t line = loop.sizes.back();
  const int64_t unit = std::lcm(line, kChunk);
  if (unit <= 3 * usual / 2) return std::max<int64_t>(usual / unit, 1) * unit;
  for (int64_t size = 3 * usual / 2; size >= usual / 2; size -= kChunk) {
    if (line % size == 0) return size;
  }
  return usual;
}

class Scheduler {
 public:
  Scheduler(const Loop& loop, Schedule& schedule) : loop_(loop), s_(schedule) {}

  void run() {
    int64_t widest = 4;
    for (const Term& term : loop_.terms) widest = std::max(widest, byte_size(term.dtype));
    s_.block = block_size(loop_, kBlockBytes / widest);
    s_.slot_bytes = round_up(std::min(s_.block, s_.size), kChunk) * widest + 64;
    s_.walks.reserve(loop_.loads.size() + loop_.stores.size());
    for (const Loop::Access& load : loop_.loads) s_.walks.emplace_back(loop_.sizes, load);
    for (const Loop::Store& store : loop_.stores) {
      s_.walks.emplace_back(loop_.sizes, store.to);
      if (store.is_per_row) s_.walks.back().take_rows(s_.row);
    }
    size_tasks();
    add_steps();
    pair_steps();
    assign_slots();
    assign_streams();
  }

 private:
  void size_tasks() {
    s_.task = kTask;
    int64_t unit = s_.block;
    for (size_t i = 0; i < loop_.stores.size(); ++i) {
      const Walk& walk = s_.walks[loop_.loads.size() + i];
      if (loop_.stores[i].divisor == 0) continue;
      if (walk.period() == 0) {
        unit = std::lcm(s_.size / loop_.sizes[0], s_.row);
      } else {
        s_.task = std::max(s_.task, 16 * walk.span());
      }
    }
    s_.task = round_up(s_.task, unit);
  }

  int32_t add(const Step& step) {
    s_.steps.push_back(step);
    expansions_.push_back(kNone);
    return static_cast<int32_t>(s_.steps.size()) - 1;
  }

  /// Whether it has one value for the whole loop, which suits elements and rows alike.
  static bool is_uniform(const Step& step) { return step.is_invariant && step.is_per_row; }

  /// The step with a value for each element. With `in_full`, those are never left to one chunk.
  int32_t per_element(int32_t index, bool in_full) {
    const Step step = s_.steps[index];
    if (!step.is_per_row || (!in_full && (is_uniform(step) || s_.block == s_.row))) return index;
    if (expansions_[index] != kNone) return expansions_[index];
    const int32_t expanded =
        add({.term = {.dtype = step.term.dtype, .operands = {index, kNone, kNone}},
             .operation = expansion(step.term.dtype, s_.row),
             .is_expansion = true,
             .is_invariant = step.is_invariant});
    return expansions_[index] = expanded;
  }

  Step load_step(const Term& term) {
    Walk& walk = s_.walks[term.source];
    const int64_t period = walk.period();
    const bool repeats = period == 1 || (period != 0 && !loop_.is_epilogue &&
                                         s_.block % period == 0 && s_.task % period == 0);
    const bool is_per_row = (s_.row > 1 || period == 1) && walk.take_rows(s_.row);
    return {
        .term = term, .is_per_row = is_per_row, .is_invariant = is_per_row ? period == 1 : repeats};
  }

  Step computed_step(const Term& term, const std::vector<int32_t>& places) {
    Step step{.term = term, .is_per_row = true, .is_invariant = true};
    std::span<int32_t> operands(step.term.operands.begin(),
                                std::ranges::find(step.term.operands, kNone));
    if (operands.empty()) return step;
    for (int32_t& operand : operands) {
      operand = places[operand];
      step.is_per_row &= s_.steps[operand].is_per_row;
      step.is_invariant &= s_.steps[operand].is_invariant;
    }
    if (reduces(term.primitive)) {
      operands[0] = per_element(operands[0], /*in_full=*/true);
      step.is_per_row = true;
      step.is_invariant = false;
    }
    for (int32_t& operand : operands) {
      if (!step.is_per_row) operand = per_element(operand, /*in_full=*/false);
    }
    step.operation = operation_for(term, s_.steps[operands[0]].term.dtype, s_.row);
    return step;
  }

  void add_steps() {
    std::vector<int32_t> places;
    places.reserve(loop_.terms.size());
    s_.steps.reserve(loop_.terms.size());
    for (const Term& term : loop_.terms) {
      places.push_back(
          add(term.primitive == Primitive::kLoad ? load_step(term) : computed_step(term, places)));
    }
    for (const Loop::Store& store : loop_.stores) {
      const int32_t step = places[store.term];
      s_.stores.push_back({store.is_per_row ? step : per_element(step, /*in_full=*/false),
                           static_cast<int32_t>(loop_.loads.size() + s_.stores.size()),
                           store.divisor, store.is_per_row});
    }
  }

  /// A step takes in the work of one that only it reads, and that is then left out.
  void pair_steps() {
    std::vector<int> readers(s_.steps.size());
    for (const Schedule::Store& store : s_.stores) readers[store.step] += 2;
    for (const Step& step : s_.steps) {
      for (const int32_t operand : step.term.operands) {
        if (operand != kNone) ++readers[operand];
      }
    }
    std::vector<bool> is_gone(s_.steps.size());
    for (Step& outer : s_.steps) {
      auto& operands = outer.term.operands;
      for (int side = 0; side < 2 && operands[1] != kNone && operands[2] == kNone; ++side) {
        const Step& inner = s_.steps[operands[side]];
        if (readers[operands[side]] != 1 || inner.term.operands[2] != kNone ||
            inner.is_invariant != outer.is_invariant || inner.is_per_row != outer.is_per_row) {
          continue;
        }
        if (const auto both = operation_for(inner.term, outer.term, side == 1)) {
          is_gone[operands[side]] = true;
          outer.operation = *both;
          operands = {inner.term.operands[0], inner.term.operands[1], operands[1 - side]};
        }
      }
    }
    for (int32_t i = 0; i < std::ssize(s_.steps); ++i) {
      if (!is_gone[i]) (s_.steps[i].is_invariant ? s_.once : s_.each_block).push_back(i);
    }
  }

  void assign_slots() {
    for (const int32_t i : s_.each_block) {
      for (const int32_t operand : s_.steps[i].term.operands) {
        if (operand != kNone) s_.steps[operand].last_use = i;
      }
    }
    for (const Schedule::Store& store : s_.stores)
      s_.steps[store.step].last_use = static_cast<int32_t>(s_.steps.size());
    for (size_t i = 0; i < s_.stores.size(); ++i) place_store(s_.stores[i], loop_.stores[i].donor);

    // A step takes the slot of one that nothing needs any more.
    std::vector<int32_t> busy_until;
    for (const int32_t i : s_.each_block) {
      const auto free = std::ranges::find_if(busy_until, [&](int32_t last) { return last < i; });
      s_.steps[i].slot = static_cast<int32_t>(free - busy_until.begin());
      (free == busy_until.end() ? busy_until.emplace_back() : *free) = s_.steps[i].last_use;
    }
    s_.slots = static_cast<int32_t>(busy_until.size());
    for (const int32_t i : s_.once) s_.steps[i].slot = s_.slots++;
  }

  void place_store(const Schedule::Store& store, ValueId donor) {
    bool is_early = false;
    for (Step& step : s_.steps) {
      if (donor == kNone || step.term.primitive != Primitive::kLoad ||
          loop_.loads[step.term.source].value != donor) {
        continue;
      }
      is_early |= step.last_use > store.step;
      step.is_copied |= step.last_use == std::ssize(s_.steps);
    }
    Step& step = s_.steps[store.step];
    // Work on rows may spill past them.
    if (!is_early && store.divisor == 0 && !step.is_invariant && !step.is_per_row &&
        !step.is_expansion)
      step.store = store.walk;
  }

  /// The hardware would fetch each tensor only during the one step that touches it.
  void assign_streams() {
    if (s_.size <= kTask || loop_.is_epilogue) return;
    std::vector<int32_t> streams;
    for (const Step& step : s_.steps) {
      if (step.term.primitive == Primitive::kLoad && !step.is_per_row)
        streams.push_back(static_cast<int32_t>(step.term.source));
    }
    for (size_t i = 0; i < s_.stores.size(); ++i) {
      const Schedule::Store& store = s_.stores[i];
      if (loop_.stores[i].donor == kNone && store.divisor == 0 && !store.is_per_row)
        streams.push_back(store.walk);
    }
    std::erase_if(streams, [&](int32_t walk) { return s_.walks[walk].span() <= kTask; });
    std::vector<int32_t> workers = s_.each_block;
    std::erase_if(workers, [&](int32_t i) {
      const Step& step = s_.steps[i];
      return step.operation.run == nullptr || step.is_per_row || step.is_expansion;
    });
    const size_t count = workers.size() > 1 ? std::min(streams.size(), workers.size()) : 0;
    for (size_t i = 0; i < count; ++i)
      s_.steps[workers[i * workers.size() / count]].stream = streams[i];
  }

  const Loop& loop_;
  Schedule& s_;
  std::vector<int32_t> expansions_;  ///< by step
};

}  // namespace

Schedule::Schedule(const Loop& loop) : size(element_count(loop.sizes)), row(loop.row) {
  Scheduler(loop, *this).run();
}

}  // namespace lazuli::kernels::LAZULI_ISA
