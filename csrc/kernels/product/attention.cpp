// Attention, a block of queries at a time. The block's scores stay in the cache, and a causal mask
// leaves out the keys that none of its queries sees. Floats of 16 bits are widened a head at a
// time.

#include <numeric>

#include "kernels/product/gemm.h"
#include "kernels/simd/rows.h"
#include "kernels/simd/site.h"
#include "support/metrics.h"

namespace lazuli::kernels::LAZULI_ISA {
namespace {

/// One head of a tensor whose first dimensions are the batch and the heads.
template <class T = float>
Matrix<T> head_of(const Slot& x, const Arguments& in, int64_t batch, int64_t head) {
  return {x.as<T>(in) + batch * x.stride(0) + head * x.stride(1), x.stride(2), 1};
}

/// The matrix itself, or a copy in `memory`.
template <class T>
Input in_float32(Matrix<const T> x, int64_t rows, int64_t columns, float* memory) {
  if constexpr (Half<T>) {
    convert_matrix(x, Matrix<float>{memory, columns}, rows, columns);
    return {memory, columns};
  } else {
    return x;
  }
}

struct Attention {
  explicit Attention(const Site& site)
      : query(site.tensor("query")),
        key(site.tensor("key")),
        value(site.tensor("value")),
        mask(site.tensor("attn_mask")),
        heads(query.size(1)),
        group(heads / key.size(1)),
        queries(query.size(2)),
        keys(key.size(2)),
        width(query.size(3)),
        pitch(round_up(keys, kLanes)),
        is_causal(site.integer("is_causal") != 0),
        block(std::clamp<int64_t>((64 << 10) / pitch / 6 * 6, 12, is_causal ? 48 : 96)),
        scale(site.number("scale", 1 / std::sqrt(static_cast<double>(width)))) {}

  bool covers(std::initializer_list<Slot> others) const {
    const auto has_rows = [](const Slot& x) { return x.size(-1) == 1 || x.stride(-1) == 1; };
    return key.sizes == value.sizes && key.size(0) == query.size(0) && heads % key.size(1) == 0 &&
           has_rows(query) && has_rows(key) && has_rows(value) &&
           std::ranges::all_of(others, has_rows) && math_type(query.dtype) == DType::kF32 &&
           (!mask ||
            (math_type(mask.dtype) == DType::kF32 && mask.size(-1) == keys && has_rows(mask)));
  }

  /// With one query each, the heads that share their keys become the queries of one head, so that
  /// the keys are read once.
  void stack_heads(std::initializer_list<Slot*> results) {
    if (queries > 1 || group == 1 || is_causal || (mask && mask.rank() != 4)) return;
    const auto stack = [&](Slot* x) {
      if (!*x || x->sizes[1] == 1) return;
      x->sizes[1] /= group;
      x->sizes[2] = group;
      x->strides[2] = std::exchange(x->strides[1], x->strides[1] * group);
    };
    std::ranges::for_each(std::array{&query, &mask}, stack);
    std::ranges::for_each(results, stack);
    heads /= group;
    queries = std::exchange(group, 1);
  }

  int64_t block_work() const { return (std::min(block, queries) + 4) * keys * (width + 16); }
  int64_t seen_by(int64_t row) const { return is_causal ? std::min(row + 1, keys) : keys; }

  /// A head of keys or values as the right side of a product, in `memory` if that is faster.
  template <class T = float>
  Input transposed(Matrix<const std::type_identity_t<T>> x, float* memory) const {
    if (queries <= 4) return in_float32(x, keys, width, memory).transposed();
    convert_matrix(x.transposed(), Matrix<float>{memory, pitch}, width, keys);
    return {memory, pitch};
  }

  /// Scales and masks one query's products with the keys, and gives the largest.
  float to_scores(const Arguments& in, int64_t batch, int64_t head, int64_t row,
                  float* products) const {
    const auto step = [&](int64_t dim) {
      return mask.rank() < -dim || mask.size(dim) == 1 ? 0 : mask.stride(dim);
    };
    return with_float_type(mask.dtype, [&]<class T>(T) {
      const T* bias =
          mask ? mask.as<T>(in) + batch * step(-4) + head * step(-3) + row * step(-2) : nullptr;
      return row_max(seen_by(row), [=, factor = static_cast<float>(scale(in))](int64_t i,
                                                                               int64_t n) {
        const Floats score = load(products + i, n) * factor + (bias ? load(bias + i, n) : Floats{});
        store(products + i, score, n);
        return score;
      });
    });
  }

  /// Turns one query's products with the first `seen` keys into weights. It gives the score that
  /// was taken from each, and the sum that they were divided by.
  std::pair<float, float> to_weights(const Arguments& in, int64_t batch, int64_t head, int64_t row,
                                     int64_t seen, float* p) const {
    // As in eager, a query that sees no key gets zeros.
    float largest = to_scores(in, batch, head, row, p);
    if (largest == -kInfinity) largest = 0;
    const float sum = exponentiate(seen_by(row), p, largest, p);
    fill_row(seen, p,
             [=, visible = seen_by(row), factor = sum == 0 ? 1 : 1 / sum](int64_t i, int64_t) {
               return first_lanes(load(p + i) * factor, visible - i, 0);
             });
    return {largest, sum};
  }

  void require_finite_rows(Matrix<float> x, Range rows) const {
    for (int64_t row = rows.begin; row < rows.end; ++row) require_finite(width, &x(row, 0));
  }

  Slot query, key, value, mask;
  int64_t heads, group, queries, keys, width, pitch;
  bool is_causal;
  int64_t block;
  Number scale;
};

float log_sum(float largest, float sum) { return sum == 0 ? 0 : largest + std::log(sum); }

/// Each task is a block of one head's queries. If `log_sums` has a further dimension, that gets the
/// two results of `to_weights`.
template <class T, class Out>
void attend(const Attention& a, const Slot& output, const Slot& log_sums, const Arguments& in,
            Range tasks) {
  const int64_t blocks = ceil_div(a.queries, a.block);
  const int64_t copies = Half<T> ? (a.block + a.keys) * a.width : 0;
  const Matrix<float> scores{thread_scratch<Attention>((a.block + a.width) * a.pitch + copies),
                             a.pitch};
  float* const own_rows = &scores(a.block + a.width, 0);
  Input k, v;
  for (int64_t task = tasks.begin; task < tasks.end; ++task) {
    const int64_t batch = task / blocks / a.heads, head = task / blocks % a.heads;
    if (task == tasks.begin || task % (blocks * a.group) == 0) {
      k = a.transposed<T>(head_of<T>(a.key, in, batch, head / a.group), &scores(a.block, 0));
      v = in_float32<T>(head_of<T>(a.value, in, batch, head / a.group), a.keys, a.width,
                        own_rows + a.block * a.width);
    }
    const Range rows = Range{0, a.queries}.piece(task % blocks, blocks, 6);
    const int64_t seen = a.seen_by(rows.end - 1);
    const Input q = in_float32<T>(head_of<T>(a.query, in, batch, head).from(rows.begin, 0),
                                  rows.size(), a.width, own_rows);
    Prefetcher values;  // A few queries take no longer than fetching the cache.
    values.add(v, seen, a.width);
    const bool fetches = !Half<T> && a.queries <= kDottedRows;
    multiply({.m = rows.size(),
              .n = seen,
              .k = a.width,
              .a = q,
              .b = k,
              .c = scores,
              .prefetcher = fetches ? &values : nullptr});
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const auto [largest, sum] =
          a.to_weights(in, batch, head, row, seen, &scores(row - rows.begin, 0));
      float* noted = &head_of(log_sums, in, batch, head)(row, 0);
      noted[0] = log_sums.rank() == 3 ? log_sum(largest, sum) : largest;
      if (log_sums.rank() > 3) noted[1] = sum;
    }
    const Matrix<Out> target = head_of<Out>(output, in, batch, head).from(rows.begin, 0);
    Matrix<float> sums{own_rows, a.width};
    if constexpr (!Half<Out>) sums = target;
    multiply({rows.size(), a.width, seen, scores, v, sums});
    a.require_finite_rows(sums, {0, rows.size()});
    if constexpr (Half<Out>) convert_matrix(Input(sums), target, rows.size(), a.width);
  }
}

/// Into how many parts the keys are divided, where few queries would leave threads idle.
int64_t parts_of_keys(const Attention& a) {
  constexpr int64_t kFewestKeys = 128;
  const int64_t heads = a.query.size(0) * a.heads, threads = threads_for(heads * a.block_work());
  if (a.is_causal || a.queries > a.block || heads >= 2 * threads) return 1;
  return std::clamp<int64_t>(
      a.keys / kFewestKeys, 1,
      std::min(threads / std::gcd(threads, heads), ceil_div(4 * threads, heads)));
}

/// Attends to each part of the keys by itself, and weights the results by their sums.
template <class T>
void attend_in_parts(const Attention& a, const Slot& output, const Slot& log_sums,
                     const Arguments& in, int64_t parts) {
  static metrics::Counter& splits = metrics::counter("SplitAttentions");
  ++splits;
  const int64_t heads = a.query.size(0) * a.heads, rows = heads * a.queries;
  const Scratch results(parts * rows * a.width), logs(parts * rows * 2);
  run_in_parallel(heads * parts, [&](int64_t task) {
    const int64_t index = task % parts;
    const Range keys = Range{0, a.keys}.piece(index, parts, kLanes);
    Attention part = a;
    part.keys = keys.size();
    Slot own_output{output.contiguous()},
        own_logs{{.sizes = {output.size(0), a.heads, a.queries, 2},
                  .strides = {a.heads * a.queries * 2, a.queries * 2, 2, 1}}};
    std::vector<void*> tensors;
    const auto pass = [&](Slot& x, void* data) {
      x.index = static_cast<int>(tensors.size());
      tensors.push_back(data);
    };
    pass(part.query, a.query.as<T>(in));
    pass(part.key, a.key.as<T>(in) + keys.begin * a.key.stride(2));
    pass(part.value, a.value.as<T>(in) + keys.begin * a.value.stride(2));
    if (a.mask) pass(part.mask, a.mask.as<char>(in) + keys.begin * a.mask.item_size);
    pass(own_output, results.get() + index * rows * a.width);
    pass(own_logs, logs.get() + index * rows * 2);
    attend<T, float>(part, own_output, own_logs, {tensors.data(), in.numbers},
                     {task / parts, task / parts + 1});
  });
  for (int64_t row = 0; row < rows; ++row) {
    const Matrix<float> noted{logs.get() + row * 2, rows * 2};
    float largest = -kInfinity, sum = 0;
    for (int64_t i = 0; i < parts; ++i) {
      if (noted(i, 1) > 0) largest = std::max(largest, noted(i, 0));
    }
    for (int64_t i = 0; i < parts; ++i) {
      if (noted(i, 1) > 0) sum += noted(i, 1) *= std::exp(noted(i, 0) - largest);
    }
    const int64_t batch = row / a.queries / a.heads, head = row / a.queries % a.heads;
    head_of(log_sums, in, batch, head)(row % a.queries, 0) = log_sum(largest, sum);
    T* target = &head_of<T>(output, in, batch, head)(row % a.queries, 0);
    for_each_vector(a.width, [&](int64_t j, int64_t n) {
      Floats total{};
      for (int64_t i = 0; i < parts && sum > 0; ++i)
        total += noted(i, 1) / sum * load(results.get() + (i * rows + row) * a.width + j, n);
      store(target + j, total, n);
    });
  }
}

}  // namespace

Kernel attention(const Site& site) {
  Attention a(site);
  Slot output = site.result(0), log_sums = site.result(1);
  const bool is_atens = site.machine().library_products == LibraryProducts::kEverything ||
                        site.machine().has_matrix_units_for(output.dtype);
  if (!a.covers({output}) || (a.queries >= 64 && is_atens)) return {};
  a.stack_heads({&output, &log_sums});
  return [a, output, log_sums](const Arguments& in) {
    with_float_type(output.dtype, [&]<class T>(T) {
      if (const int64_t parts = parts_of_keys(a); parts > 1)
        return attend_in_parts<T>(a, output, log_sums, in, parts);
      in_pieces(a.query.size(0) * a.heads * ceil_div(a.queries, a.block), a.block_work(),
                [&](Range tasks) { attend<T, T>(a, output, log_sums, in, tasks); });
    });
  };
}

Kernel attention_backward(const Site& site) {
  const Attention a(site);
  const Slot gradient = site.tensor("grad_out");
  const Slot output = site.tensor("out");
  const std::array results{site.result(0), site.result(1), site.result(2)};
  if (!a.covers({gradient, output, results[0], results[1], results[2]})) return {};
  return [a, gradient, output, results, log_sums = site.tensor("logsumexp")](const Arguments& in) {
    const int64_t shared_heads = a.key.size(1);
    const auto scale = static_cast<float>(a.scale(in));
    in_pieces(a.key.size(0) * shared_heads, a.group * a.queries * a.keys * 3 * a.width,
              [&](Range tasks) {
                const Matrix<float> p{thread_scratch<Attention>(2 * (a.block + a.width) * a.pitch),
                                      a.pitch};
                const Matrix<float> ds = p.from(a.block, 0);
                for (int64_t task = tasks.begin; task < tasks.end; ++task) {
                  const int64_t batch = task / shared_heads;
                  const auto shared = [&](const Slot& x) {
                    return head_of(x, in, batch, task % shared_heads);
                  };
                  const Input k = a.transposed(shared(a.key), &p(2 * a.block, 0));
                  const Input v = a.transposed(shared(a.value), &p(2 * a.block + a.width, 0));
                  const Matrix<float> dk = shared(results[1]);
                  const Matrix<float> dv = shared(results[2]);
                  for (int64_t row = 0; row < a.keys; ++row) {
                    std::fill_n(&dk(row, 0), a.width, 0.0F);
                    std::fill_n(&dv(row, 0), a.width, 0.0F);
                  }
                  for (int64_t head = task % shared_heads * a.group;
                       head < (task % shared_heads + 1) * a.group; ++head) {
                    Range{0, a.queries}.for_each_piece(a.block, 6, [&](Range rows) {
                      const auto own = [&](const Slot& x) {
                        return head_of(x, in, batch, head).from(rows.begin, 0);
                      };
                      const int64_t seen = a.seen_by(rows.end - 1);
                      multiply({rows.size(), seen, a.width, own(a.query), k, p});
                      multiply({rows.size(), seen, a.width, own(gradient), v, ds});
                      for (int64_t row = 0; row < rows.size(); ++row) {
                        float* weights = &p(row, 0);
                        float* pulls = &ds(row, 0);
                        a.to_scores(in, batch, head, rows.begin + row, weights);
                        const float mean = row_sum(
                            a.width,
                            [g = &own(gradient)(row, 0), y = &own(output)(row, 0)](
                                int64_t i, int64_t n) { return load(g + i, n) * load(y + i, n); });
                        const float offset = own(log_sums)(row, 0);
                        const int64_t visible = a.seen_by(rows.begin + row);
                        for (int64_t i = 0; i < seen; i += kLanes) {
                          const Floats weight =
                              exp(first_lanes(load(weights + i) - offset, visible - i, -kInfinity));
                          store(weights + i, weight);
                          store(pulls + i, weight * (load(pulls + i) - mean) * scale);
                        }
                      }
                      multiply({seen, a.width, rows.size(), p.transposed(), own(gradient), dv, dv});
                      multiply({seen, a.width, rows.size(), ds.transposed(), own(a.query), dk, dk});
                      multiply({rows.size(), a.width, seen, ds, shared(a.key), own(results[0])});
                      a.require_finite_rows(head_of(results[0], in, batch, head), rows);
                    });
                  }
                }
              });
  };
}

}  // namespace lazuli::kernels::LAZULI_ISA
