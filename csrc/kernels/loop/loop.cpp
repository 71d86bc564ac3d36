// Runs a loop one block at a time, and a block one step at a time. A step's values lie in the L1
// cache, or straight in the tensor that they come from or go to.

#include <vector>

#include "kernels/kernels.h"
#include "kernels/loop/schedule.h"
#include "kernels/simd/copy.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// Gives each element the value that a chunk has for all.
void write_out(Values uniform, DType dtype, int64_t count, void* out) {
  with_type(dtype, [&]<class T>(T) { spread(*uniform.as<T>(), count, static_cast<T*>(out)); });
}

/// What the tasks have added up for one store. Those that add to the same elements each have a
/// copy.
class PartialSums {
 public:
  PartialSums() = default;

  PartialSums(const Walk& walk, DType dtype, int64_t tasks)
      : dtype_(dtype),
        span_(walk.span()),
        copies_(walk.period() == 0 ? 1 : tasks),
        pitch_(round_up(span_, 16) * byte_size(dtype) / 4),
        memory_(copies_ * pitch_) {
    std::fill_n(memory_.get(), copies_ * pitch_, 0.0F);
  }

  void* of(int64_t task) const { return memory_.get() + (copies_ == 1 ? 0 : task) * pitch_; }

  void finish(int64_t divisor, DType dtype, void* out) const {
    if (!is_half(dtype)) return add_up(divisor, out);
    add_up(divisor, of(0));
    convert_elements({.sizes = {span_}, .strides = {1}}, of(0), dtype, out, Shape{1});
  }

 private:
  void add_up(int64_t divisor, void* out) const {
    with_type(dtype_, [&]<class T>(T) {
      using Total = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
      for (int64_t first = 0; first < span_; first += 16) {
        Total totals[16] = {};
        for (int64_t copy = 0; copy < copies_; ++copy) {
          const T* part = static_cast<const T*>(of(copy)) + first;
#pragma omp simd
          for (int64_t i = 0; i < 16; ++i) totals[i] += static_cast<Total>(part[i]);
        }
        T* results = static_cast<T*>(out) + first;
        const int64_t count = std::min<int64_t>(16, span_ - first);
#pragma omp simd
        for (int64_t i = 0; i < count; ++i)
          results[i] = static_cast<T>(totals[i]) / static_cast<T>(divisor);
      }
    });
  }

  DType dtype_ = DType::kF32;
  int64_t span_ = 0, copies_ = 0;
  int64_t pitch_ = 0;  ///< in floats
  Scratch memory_;
};

/// One thread's part in a run of a loop.
class Pass {
 public:
  Pass(const Schedule& schedule, const Arguments& in)
      : s_(schedule),
        in_(in),
        slots_(reinterpret_cast<char*>(thread_scratch<Pass>((s_.slots + 1) * s_.slot_bytes / 4))) {
    thread_local std::vector<Values> memory;
    if (memory.size() < s_.steps.size()) memory.resize(s_.steps.size());
    values_ = memory.data();
    set_block({0, std::min(s_.block, s_.size)});
    for (const int32_t i : s_.once) values_[i] = evaluate(s_.steps[i]);
  }

  void run(Range range, const PartialSums* sums = nullptr, int64_t task = 0) {
    for (int64_t begin = range.begin; begin < range.end; begin += s_.block) {
      set_block({begin, std::min(begin + s_.block, range.end)});
      for (const int32_t i : s_.each_block) values_[i] = evaluate(s_.steps[i]);
      for (size_t i = 0; i < s_.stores.size(); ++i) {
        const Schedule::Store& store = s_.stores[i];
        const Walk& walk = s_.walks[store.walk];
        const Range indices = store.is_per_row ? rows_ : elements_;
        const void* from = in_full(store.step, indices.size());
        if (store.divisor != 0) {
          walk.add_to(sums[i].of(task), indices, from);
        } else if (walk.in_place(in_.tensors[store.walk], indices) != from) {
          walk.store(in_.tensors[store.walk], indices, from);
        }
      }
    }
  }

 private:
  using Step = Schedule::Step;

  void set_block(Range elements) {
    elements_ = elements;
    rows_ = s_.row == 1 ? elements : Range{elements.begin / s_.row, elements.end / s_.row};
  }

  const void* in_full(int32_t step, int64_t count) const {
    if (values_[step].step != 0) return values_[step].data;
    void* spare = slots_ + s_.slots * s_.slot_bytes;
    write_out(values_[step], s_.steps[step].term.dtype, count, spare);
    return spare;
  }

  Values source(const Step& step, void* slot) const {
    const Term& term = step.term;
    if (term.primitive == Primitive::kLoad) {
      const Walk& walk = s_.walks[term.source];
      const Range indices = step.is_per_row ? rows_ : elements_;
      void* tensor = in_.tensors[term.source];
      if (const void* data = step.is_copied ? nullptr : walk.in_place(tensor, indices))
        return {data, kChunk};
      const Values loaded = walk.load(tensor, indices, slot);
      if (!step.is_per_row || s_.block != s_.row) return loaded;
      return with_type(term.dtype, [&]<class T>(T) { return repeat(*loaded.as<T>(), slot); });
    }
    const int64_t bits =
        term.primitive == Primitive::kNumber ? in_.numbers[term.source] : term.source;
    return with_type(term.dtype, [&]<class T>(T) { return repeat(constant_from<T>(bits), slot); });
  }

  INLINE Values evaluate(const Step& step) const {
    void* slot = slots_ + step.slot * s_.slot_bytes;
    if (step.operation.run == nullptr) return source(step, slot);
    const auto& operands = step.term.operands;
    const auto operand = [&](int i) { return values_[operands[operands[i] == kNone ? 0 : i]]; };
    Operands in{operand(0), operand(1), operand(2), slot, rows_.size(), slot};
    int64_t advance = in.a.step | in.b.step | in.c.step;
    if (step.is_expansion) {
      advance = kChunk;
    } else if (reduces(step.term.primitive)) {
      in.a.data = in_full(operands[0], elements_.size());
      advance = in.count == 1 ? 0 : kChunk;
    } else if (advance == 0) {
      in.count = 1;
    } else if (!step.is_per_row) {
      in.count = elements_.size();
      if (step.store != kNone) {
        void* target = s_.walks[step.store].in_place(in_.tensors[step.store], elements_);
        if (target != nullptr) in.ahead = in.out = target;
      }
      if (step.stream != kNone && elements_.end + 2 * s_.block <= s_.size) {
        const void* next = s_.walks[step.stream].in_place(
            in_.tensors[step.stream], {elements_.end + s_.block, elements_.end + 2 * s_.block});
        if (next != nullptr) in.ahead = next;
      }
    }
    step.operation.run(step.operation, in);
    return {in.out, advance};
  }

  const Schedule& s_;
  const Arguments& in_;
  char* slots_;
  Values* values_;
  Range elements_{}, rows_{};
};

void run_whole(const Schedule& s, const Arguments& in) {
  const int64_t tasks = ceil_div(s.size, s.task);
  std::vector<PartialSums> sums;
  for (size_t i = 0; i < s.stores.size(); ++i) {
    const Schedule::Store& store = s.stores[i];
    if (store.divisor == 0) continue;
    sums.resize(s.stores.size());
    sums[i] = PartialSums(s.walks[store.walk], s.steps[store.step].term.dtype, tasks);
  }
  const auto work = static_cast<int64_t>(s.each_block.size() + 2 * s.walks.size());
  in_pieces(tasks, std::min(s.task, s.size) * work, [&](Range mine) {
    Pass pass(s, in);
    for (int64_t task = mine.begin; task < mine.end; ++task)
      pass.run({task * s.task, std::min((task + 1) * s.task, s.size)}, sums.data(), task);
  });
  for (size_t i = 0; i < sums.size(); ++i) {
    const Schedule::Store& store = s.stores[i];
    if (store.divisor != 0)
      sums[i].finish(store.divisor, s.walks[store.walk].dtype(), in.tensors[store.walk]);
  }
}

void run_tile(const Schedule& s, const Arguments& in) {
  const auto [first, rows, width, pitch] = *in.tile;
  Pass pass(s, in);
  if (width == pitch) return pass.run({first, first + rows * width});
  for (int64_t at = first; at < first + rows * pitch; at += pitch) pass.run({at, at + width});
}

}  // namespace

Kernel prepare(const Loop& loop, const Machine& /*machine*/) {
  return [schedule = Schedule(loop)](const Arguments& in) {
    in.tile != nullptr ? run_tile(schedule, in) : run_whole(schedule, in);
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
