// Runs a loop one block at a time, and a block one term at a time. A term's values lie in the L1
// cache, or straight in the tensor that they come from or go to.

#include <numeric>
#include <vector>

#include "kernels/kernels.h"
#include "kernels/loop/primitives.h"
#include "kernels/simd/rows.h"
#include "kernels/simd/work.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

constexpr int64_t kBlock = 512;
constexpr int64_t kGap = 16;
/// The elements of one task. They fix the order of sums, whatever the number of threads.
constexpr int64_t kTask = 16 << 10;

/// Where an access finds the elements of a range of indices.
class Walk {
 public:
  Walk(const Shape& sizes, const Loop::Access& access)
      : is_float_(access.dtype == DType::kF32),
        is_padded_(!access.low.empty()),
        padding_(std::bit_cast<float>(access.padding)) {
    for (int64_t d = std::ssize(sizes) - 1; d >= 0; --d) {
      if (is_padded_) {
        axes_.push_back({sizes[d], access.strides[d], access.low[d], access.high[d]});
      } else if (!axes_.empty() && access.strides[d] == axes_.back().stride * axes_.back().size) {
        axes_.back().size *= sizes[d];
      } else {
        axes_.push_back({sizes[d], access.strides[d]});
      }
    }
    if (axes_.back().stride == 0 && !is_padded_) period_ = element_count(sizes) / axes_.back().size;
    for (const Axis& axis : axes_) span_ += (axis.size - 1) * axis.stride;
  }

  /// After how many indices it repeats; 0 if it never does.
  int64_t period() const { return period_; }
  int64_t span() const { return span_; }

  /// The range's memory if that is whole chunks of contiguous floats; else null.
  INLINE float* in_place(void* data, Range range) const {
    if (!is_float_ || is_padded_ || axes_[0].stride != 1 || range.size() % kChunk != 0)
      return nullptr;
    if (axes_.size() == 1) return static_cast<float*>(data) + range.begin;
    return is_one_run(range) ? static_cast<float*>(data) + position(range.begin) : nullptr;
  }

  Values load(const void* data, Range range, float* out) const {
    const auto* floats = static_cast<const float*>(data);
    const auto* bools = static_cast<const uint8_t*>(data);
    const int64_t stride = axes_[0].stride;
    if (stride == 0 && !is_padded_ && is_one_run(range)) {
      return repeat(element(data, position(range.begin)), out);
    }
    if (is_padded_) {
      load_padded(data, range, out);
    } else if (is_float_ && stride <= 1) {
      // Each run may spill into the next, or into the gap after the slot.
      for_each_run(
          range, [=](int64_t index, int64_t at, int64_t length) __attribute__((always_inline)) {
            for (int64_t i = 0; i < length; i += kLanes) {
              LAZULI_ISA::store(
                  out + index + i,
                  stride == 0 ? splat(floats[at]) : LAZULI_ISA::load(floats + at + i, length - i));
            }
          });
    } else {
      for_each_run(range, [=, this](int64_t index, int64_t at, int64_t length) {
        float* to = out + index;
        if (is_float_) {
          for (int64_t i = 0; i < length; ++i) to[i] = floats[at + i * stride];
        } else if (stride == 1) {
#pragma omp simd
          for (int64_t i = 0; i < length; ++i) to[i] = bools[at + i] != 0 ? 1.0F : 0.0F;
        } else {
          for (int64_t i = 0; i < length; ++i) to[i] = bools[at + i * stride] != 0 ? 1.0F : 0.0F;
        }
      });
    }
    // Stale lanes would be computed with, and might be slow denormals.
    std::fill(out + range.size(), out + round_up(range.size(), kChunk), 1.0F);
    return {out, kChunk};
  }

  void store(void* data, Range range, const float* values) const {
    const int64_t stride = axes_[0].stride;
    for_each_run(
        range, [=, this](int64_t index, int64_t at, int64_t length) __attribute__((always_inline)) {
          const float* from = values + index;
          float* floats = static_cast<float*>(data) + at;
          uint8_t* bools = static_cast<uint8_t*>(data) + at;
          if (is_float_ && stride == 1) {
            fill_row(length, floats,
                     [=](int64_t i, int64_t n) { return LAZULI_ISA::load(from + i, n); });
          } else if (is_float_) {
            for (int64_t i = 0; i < length; ++i) floats[i * stride] = from[i];
          } else if (stride == 1) {
#pragma omp simd
            for (int64_t i = 0; i < length; ++i) bools[i] = from[i] != 0;
          } else {
            for (int64_t i = 0; i < length; ++i) bools[i * stride] = from[i] != 0;
          }
        });
  }

  void add_to(float* sums, Range range, const float* values) const {
    const int64_t stride = axes_[0].stride;
    for_each_run(range,
                 [=](int64_t index, int64_t at, int64_t length) __attribute__((always_inline)) {
                   const auto next = [=](int64_t i, int64_t n) {
                     return LAZULI_ISA::load(values + index + i, n);
                   };
                   if (stride == 0) {
                     sums[at] += row_sum(length, next);
                   } else if (stride == 1) {
                     fill_row(length, sums + at, [=](int64_t i, int64_t n) {
                       return LAZULI_ISA::load(sums + at + i, n) + next(i, n);
                     });
                   } else {
                     for (int64_t i = 0; i < length; ++i)
                       sums[at + i * stride] += values[index + i];
                   }
                 });
  }

 private:
  struct Axis {
    int64_t size, stride;
    int64_t low = 0, high = 0;  ///< what is not padding, if there is any
  };

  /// As in `load`, each part of a row may spill into the next.
  void load_padded(const void* data, Range range, float* out) const {
    const Axis inner = axes_[0];
    const auto pad = [&](int64_t from, int64_t to) {
      for (int64_t i = from; i < to; i += kLanes) LAZULI_ISA::store(out + i, splat(padding_));
    };
    int64_t row = range.begin / inner.size;
    for (int64_t first = row * inner.size - range.begin; first < range.size();
         first += inner.size, ++row) {
      int64_t at = -first * inner.stride;  // of out[0], were it in this row
      bool is_inside = true;
      int64_t rest = row;
      for (const Axis& axis : std::span(axes_).subspan(1)) {
        const int64_t index = rest % axis.size;
        rest /= axis.size;
        is_inside = is_inside && index >= axis.low && index < axis.high;
        at += index * axis.stride;
      }
      const auto within = [&](int64_t i) {
        return std::clamp<int64_t>(first + i, 0, range.size());
      };
      const int64_t low = within(inner.low);
      const int64_t high = is_inside ? within(inner.high) : low;
      pad(within(0), low);
      if (is_float_ && inner.stride == 1) {
        for (int64_t i = low; i < high; i += kLanes) {
          LAZULI_ISA::store(out + i,
                            LAZULI_ISA::load(static_cast<const float*>(data) + (at + i), high - i));
        }
      } else {
        for (int64_t i = low; i < high; ++i) out[i] = element(data, at + i * inner.stride);
      }
      pad(high, within(inner.size));
    }
  }

  float element(const void* data, int64_t at) const {
    return is_float_ ? static_cast<const float*>(data)[at]
                     : static_cast<float>(static_cast<const uint8_t*>(data)[at] != 0);
  }

  bool is_one_run(Range range) const {
    return range.begin % axes_[0].size + range.size() <= axes_[0].size;
  }

  int64_t position(int64_t index) const {
    int64_t at = 0;
    for (size_t d = 0; d + 1 < axes_.size(); index /= axes_[d++].size)
      at += index % axes_[d].size * axes_[d].stride;
    return at + index * axes_.back().stride;
  }

  /// Calls `visit(index within the range, position, length)` along the innermost axis.
  template <class Visit>
  INLINE void for_each_run(Range range, Visit visit) const {
    if (axes_.size() == 1) return visit(0, range.begin * axes_[0].stride, range.size());
    const Axis inner = axes_[0];
    const Axis outer = axes_[1];
    int64_t skipped = range.begin % inner.size;
    int64_t row = range.begin / inner.size % outer.size;
    int64_t first = position(range.begin - skipped);
    for (int64_t done = 0; done < range.size();) {
      const int64_t length = std::min(inner.size - skipped, range.size() - done);
      visit(done, first + skipped * inner.stride, length);
      done += length;
      skipped = 0;
      first += outer.stride;
      if (++row == outer.size) {
        row = 0;
        first = position(range.begin + done);
      }
    }
  }

  std::vector<Axis> axes_;  ///< innermost first
  bool is_float_, is_padded_;
  float padding_;
  int64_t period_ = 0, span_ = 1;
};

/// Blocks hold whole rows, or rows whole blocks, where that is possible.
int64_t block_size(const Shape& sizes) {
  const int64_t row = sizes.back();
  if (sizes.size() == 1) return kBlock;
  const int64_t unit = std::lcm(row, kChunk);
  if (unit <= 3 * kBlock / 2) return std::max<int64_t>(kBlock / unit, 1) * unit;
  for (int64_t size = 3 * kBlock / 2; size >= kBlock / 2; size -= kChunk) {
    if (row % size == 0) return size;
  }
  return kBlock;
}

class Interpreter {
 public:
  explicit Interpreter(const Loop& loop)
      : loop_(loop),
        size_(element_count(loop.sizes)),
        block_(block_size(loop.sizes)),
        task_(round_up(kTask, block_)),
        plans_(loop.terms.size()) {
    for (const Loop::Access& load : loop.loads) walks_.emplace_back(loop.sizes, load);
    for (const Loop::Store& store : loop.stores) walks_.emplace_back(loop.sizes, store.to);
    size_tasks();
    plan_terms();
    plan_streams();
  }

  void operator()(const Arguments& in) const {
    const int64_t tasks = ceil_div(size_, task_);
    std::vector<Scratch> partials(has_sums_ ? loop_.stores.size() : 0);
    for (size_t s = 0; s < partials.size(); ++s) {
      if (loop_.stores[s].divisor == 0) continue;
      const int64_t count = copies(s, tasks) * round_up(store_walk(s).span(), 16);
      partials[s] = Scratch(count);
      std::fill_n(partials[s].get(), count, 0.0F);
    }
    const auto work = static_cast<int64_t>(each_block_.size() + 2 * walks_.size());
    in_pieces(tasks, std::min(task_, size_) * work, [&](Range mine) { run(in, mine, partials); });
    for (size_t s = 0; s < partials.size(); ++s) {
      if (loop_.stores[s].divisor != 0)
        finish_sum(s, partials[s].get(), copies(s, tasks), static_cast<float*>(destination(in, s)));
    }
  }

 private:
  struct Plan {
    int32_t last_use = kNone;
    int32_t slot = kNone;
    /// The store into whose memory it may be computed.
    int32_t store = kNone;
    /// The load or store of which it fetches a later block as it goes.
    int32_t stream = kNone;
    /// A load that has to be copied, because a store may overwrite it before its last use.
    bool is_copied = false;
    bool is_invariant = false;
  };

  const Walk& store_walk(size_t s) const { return walks_[loop_.loads.size() + s]; }
  void* destination(const Arguments& in, size_t s) const {
    return in.tensors[loop_.loads.size() + s];
  }
  /// Tasks that add to the same elements each have a copy of them.
  int64_t copies(size_t s, int64_t tasks) const { return store_walk(s).period() == 0 ? 1 : tasks; }

  void size_tasks() {
    int64_t unit = block_;
    for (size_t s = 0; s < loop_.stores.size(); ++s) {
      if (loop_.stores[s].divisor == 0) continue;
      has_sums_ = true;
      if (store_walk(s).period() == 0) {
        unit = size_ / loop_.sizes[0];
      } else {
        task_ = std::max(task_, 16 * store_walk(s).span());
      }
    }
    task_ = round_up(task_, unit);
  }

  void plan_terms() {
    const auto count = static_cast<int32_t>(loop_.terms.size());
    for (int32_t t = 0; t < count; ++t) {
      const Term& term = loop_.terms[t];
      const int64_t period = term.primitive == Primitive::kLoad ? walks_[term.source].period() : 1;
      plans_[t].is_invariant = period != 0 && block_ % period == 0 && task_ % period == 0;
      for (const int32_t operand : term.operands) {
        if (operand == kNone) continue;
        plans_[operand].last_use = t;
        plans_[t].is_invariant &= plans_[operand].is_invariant;
      }
      (plans_[t].is_invariant ? once_ : each_block_).push_back(t);
    }
    for (const Loop::Store& store : loop_.stores) plans_[store.term].last_use = count;
    for (int32_t s = 0; s < std::ssize(loop_.stores); ++s) plan_store(s);
    // A term takes the slot of one that nothing needs any more.
    std::vector<int32_t> busy_until;
    for (const int32_t t : each_block_) {
      const auto free = std::ranges::find_if(busy_until, [&](int32_t last) { return last < t; });
      plans_[t].slot = static_cast<int32_t>(free - busy_until.begin());
      (free == busy_until.end() ? busy_until.emplace_back() : *free) = plans_[t].last_use;
    }
    slots_ = static_cast<int32_t>(busy_until.size());
    for (const int32_t t : once_) plans_[t].slot = slots_++;
  }

  /// The hardware would fetch each tensor only during the one term that touches it.
  void plan_streams() {
    std::vector<int32_t> streams;
    for (size_t i = 0; i < walks_.size(); ++i) {
      const Loop::Store* store =
          i < loop_.loads.size() ? nullptr : &loop_.stores[i - loop_.loads.size()];
      if (walks_[i].span() > kTask &&
          (store == nullptr || (store->donor == kNone && store->divisor == 0))) {
        streams.push_back(static_cast<int32_t>(i));
      }
    }
    std::vector<int32_t> workers = each_block_;
    std::erase_if(workers, [&](int32_t t) { return loop_.terms[t].primitive == Primitive::kLoad; });
    const size_t count = workers.size() > 1 ? std::min(streams.size(), workers.size()) : 0;
    for (size_t i = 0; i < count; ++i)
      plans_[workers[i * workers.size() / count]].stream = streams[i];
  }

  void plan_store(int32_t s) {
    const Loop::Store& store = loop_.stores[s];
    bool is_early = false;
    for (size_t t = 0; t < plans_.size(); ++t) {
      const Term& term = loop_.terms[t];
      if (term.primitive != Primitive::kLoad || loop_.loads[term.source].value != store.donor)
        continue;
      is_early |= plans_[t].last_use > store.term;
      plans_[t].is_copied |= plans_[t].last_use == std::ssize(plans_);
    }
    if (!is_early && store.divisor == 0 && !plans_[store.term].is_invariant)
      plans_[store.term].store = s;
  }

  INLINE Values evaluate(const Arguments& in, int32_t t, Range range, const Values* values,
                         float* slots) const {
    const Term& term = loop_.terms[t];
    const Plan& plan = plans_[t];
    float* slot = slots + plan.slot * (block_ + kGap);
    switch (term.primitive) {
      case Primitive::kLoad: {
        const Walk& walk = walks_[term.source];
        const float* data =
            plan.is_copied ? nullptr : walk.in_place(in.tensors[term.source], range);
        return data != nullptr ? Values{data, kChunk}
                               : walk.load(in.tensors[term.source], range, slot);
      }
      case Primitive::kFloat:
        return repeat(static_cast<float>(std::bit_cast<double>(in.numbers[term.source])), slot);
      case Primitive::kInteger:
        return repeat(static_cast<float>(in.numbers[term.source]), slot);
      case Primitive::kConstant:
        return repeat(std::bit_cast<float>(term.source), slot);
      default:
        break;
    }
    const auto operand = [&](int i) -> const Values& {
      return values[term.operands[term.operands[i] == kNone ? 0 : i]];
    };
    const Values& a = operand(0);
    const Values& b = operand(1);
    const Values& c = operand(2);
    const int64_t step = a.step | b.step | c.step;
    float* target = step == 0 || plan.store == kNone
                        ? nullptr
                        : store_walk(plan.store).in_place(destination(in, plan.store), range);
    if (target == nullptr) target = slot;
    const float* ahead = target;
    if (plan.stream != kNone && range.end + 2 * block_ <= size_) {
      const float* next = walks_[plan.stream].in_place(
          in.tensors[plan.stream], {range.end + block_, range.end + 2 * block_});
      if (next != nullptr) ahead = next;
    }
    apply(term.primitive, a, b, c, target, step == 0 ? 1 : range.size(), ahead);
    return {target, step};
  }

  void run(const Arguments& in, Range tasks, const std::vector<Scratch>& partials) const {
    float* slots = thread_scratch<Interpreter>((slots_ + 1) * (block_ + kGap));
    float* spare = slots + slots_ * (block_ + kGap);
    thread_local std::vector<Values> memory;
    memory.resize(plans_.size());
    Values* values = memory.data();
    for (const int32_t t : once_)
      values[t] = evaluate(in, t, {0, std::min(block_, size_)}, values, slots);
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t end = std::min((task + 1) * task_, size_);
      for (int64_t begin = task * task_; begin < end; begin += block_) {
        const Range range{begin, std::min(begin + block_, end)};
        for (const int32_t t : each_block_) values[t] = evaluate(in, t, range, values, slots);
        for (size_t s = 0; s < loop_.stores.size(); ++s) {
          const Loop::Store& store = loop_.stores[s];
          const Walk& walk = store_walk(s);
          const float* data = values[store.term].data;
          const int64_t step = values[store.term].step;
          if (step == 0)
            fill_row(range.size(), spare, [x = load(data)](int64_t, int64_t) { return x; });
          const float* from = step == 0 ? spare : data;
          if (store.divisor != 0) {
            walk.add_to(partials[s].get() + (copies(s, task + 1) - 1) * round_up(walk.span(), 16),
                        range, from);
          } else if (walk.in_place(destination(in, s), range) != from) {
            walk.store(destination(in, s), range, from);
          }
        }
      }
    }
  }

  void finish_sum(size_t s, const float* partials, int64_t count, float* out) const {
    using Doubles [[gnu::vector_size(kLanes * 8)]] = double;
    const int64_t span = store_walk(s).span();
    fill_row(span, out, [&](int64_t i, int64_t) {
      Doubles total{};
      for (int64_t copy = 0; copy < count; ++copy) {
        total += __builtin_convertvector(load(partials + copy * round_up(span, 16) + i), Doubles);
      }
      return __builtin_convertvector(total, Floats) / static_cast<float>(loop_.stores[s].divisor);
    });
  }

  Loop loop_;
  int64_t size_, block_, task_;
  std::vector<Walk> walks_;  ///< of the loads, then of the stores
  std::vector<Plan> plans_;
  std::vector<int32_t> once_, each_block_;
  int32_t slots_ = 0;
  bool has_sums_ = false;
};

}  // namespace

Kernel prepare(const Loop& loop, const Machine& /*machine*/) { return Interpreter(loop); }

}  // namespace lazuli::kernels::LAZULI_ISA
