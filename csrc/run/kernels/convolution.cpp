// Channels-first convolution as matrix products. oneDNN reorders the weights into a blocked layout
// at every call; here they are read, and their gradient is written, where they lie. The images are
// transposed so that the batch is innermost, which makes each piece of a patch matrix a long run.

#include <ATen/Parallel.h>
#include <ATen/native/ConvUtils.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "run/kernels/gemm.h"
#include "run/kernels/tuned.h"
#include "run/threads.h"

namespace lazuli::run::tuned {
namespace {

using at::Tensor;
using Pair = std::array<int64_t, 2>;

/// A block of the patch matrix, which with its packed copy stays in the L2 cache.
constexpr int64_t kBlockRows = 256;
constexpr int64_t kBlockColumns = 256;

struct Range {
  int64_t begin, end;

  int64_t size() const { return end - begin; }
  /// Piece `index` of `count` nearly equal ones.
  Range piece(int64_t index, int64_t count) const {
    return {begin + size() * index / count, begin + size() * (index + 1) / count};
  }
  int64_t pieces_of(int64_t most) const { return (size() + most - 1) / most; }
};

/// The memory of a `rows` x `columns` matrix, transposed.
Tensor transposed(const Tensor& x, int64_t rows, int64_t columns) {
  if (rows == 1 || columns == 1) return x;
  Tensor result = at::empty(x.sizes(), x.options());
  const gemm::Matrix<const float> from{x.const_data_ptr<float>(), 1, columns};
  const gemm::Matrix<float> to{result.mutable_data_ptr<float>(), rows, 1};
  const int64_t strip = 16384 / std::min(rows, columns) / 16 * 16 + 16;
  run_in_parallel((std::max(rows, columns) + strip - 1) / strip, [&](int64_t task) {
    const int64_t i = columns >= rows ? task * strip : 0;
    const int64_t j = columns >= rows ? 0 : task * strip;
    gemm::transpose(from.from(i, j), to.from(i, j),
                    columns >= rows ? std::min(strip, columns - i) : columns,
                    columns >= rows ? rows : std::min(strip, rows - j));
  });
  return result;
}

Tensor to_batch_last(const Tensor& x) {
  return transposed(x.contiguous(), x.size(0), x.numel() / x.size(0));
}
Tensor to_batch_first(const Tensor& x) { return transposed(x, x.numel() / x.size(0), x.size(0)); }

/// y = w * patches(x), per group. The patch matrix has a row per input channel and tap, and a
/// column per output position and image. All activations here have the batch innermost.
class Convolution {
 public:
  Convolution(c10::IntArrayRef x, c10::IntArrayRef w, c10::IntArrayRef y, Pair stride, Pair padding,
              Pair dilation)
      : batch_(x[0]),
        groups_(x[1] / w[1]),
        channels_(w[1]),
        filters_(w[0] / groups_),
        taps_(w[2] * w[3]),
        depth_(channels_ * taps_),
        columns_(y[2] * y[3] * batch_),
        plane_(x[2] * x[3] * batch_),
        in_{x[2], x[3]},
        out_{y[2], y[3]},
        window_width_(w[3]),
        stride_(stride),
        padding_(padding),
        dilation_(dilation) {}

  void forward(const float* x, const float* w, const float* bias, float* y) const {
    const int64_t blocks = column_blocks();
    const int64_t parts = std::min(parts_for(groups_ * blocks), filters_);
    run_in_parallel(groups_ * blocks * parts, [&](int64_t task) {
      const int64_t group = task / (blocks * parts);
      const Range at = positions().piece(task / parts % blocks, blocks);
      const Range filters =
          Range{group * filters_, (group + 1) * filters_}.piece(task % parts, parts);
      const int64_t width = at.size() * batch_;
      float* out = y + filters.begin * columns_ + at.begin * batch_;
      for_each_row_block({0, depth_}, [&](Range rows) {
        const gemm::Matrix<const float> first{bias != nullptr ? bias + filters.begin : nullptr, 1,
                                              0};
        gemm::multiply({filters.size(),
                        width,
                        rows.size(),
                        {w + filters.begin * depth_ + rows.begin, depth_, 1},
                        {gather(x, group, rows, at), width, 1},
                        rows.begin == 0 ? first : gemm::Matrix<const float>{out, columns_, 1},
                        {out, columns_, 1}});
      });
    });
  }

  void input_gradient(const float* y, const float* w, float* x) const {
    const int64_t parts = std::min(channels_, row_parts());
    run_in_parallel(groups_ * parts, [&](int64_t task) {
      const int64_t group = task / parts;
      const Range channels = Range{0, channels_}.piece(task % parts, parts);
      float* image = x + group * channels_ * plane_;
      std::fill(image + channels.begin * plane_, image + channels.end * plane_, 0.0F);
      for_each_block({channels.begin * taps_, channels.end * taps_}, [&](Range rows, Range at) {
        const int64_t width = at.size() * batch_;
        float* patches = scratch(rows.size() * width);
        gemm::multiply({rows.size(),
                        width,
                        filters_,
                        {w + group * filters_ * depth_ + rows.begin, 1, depth_},
                        {y + group * filters_ * columns_ + at.begin * batch_, columns_, 1},
                        {nullptr, 0, 0},
                        {patches, width, 1}});
        for_each_run(rows, at, [&](int64_t patch, int64_t pixel, int64_t length) {
          if (pixel < 0) return;
#pragma omp simd
          for (int64_t i = 0; i < length; ++i) image[pixel + i] += patches[patch + i];
        });
      });
    });
  }

  void weight_gradient(const float* x, const float* y, float* w) const {
    const int64_t parts = std::min(depth_, row_parts());
    run_in_parallel(groups_ * parts, [&](int64_t task) {
      const int64_t group = task / parts;
      for_each_block(Range{0, depth_}.piece(task % parts, parts), [&](Range rows, Range at) {
        const int64_t width = at.size() * batch_;
        float* out = w + group * filters_ * depth_ + rows.begin;
        gemm::multiply({filters_,
                        rows.size(),
                        width,
                        {y + group * filters_ * columns_ + at.begin * batch_, columns_, 1},
                        {gather(x, group, rows, at), 1, width},
                        {at.begin == 0 ? nullptr : out, depth_, 1},
                        {out, depth_, 1}});
      });
    });
  }

 private:
  Range positions() const { return {0, out_[0] * out_[1]}; }
  int64_t column_blocks() const {
    return positions().pieces_of(std::max<int64_t>(kBlockColumns / batch_, 1));
  }

  /// Into how many parts to cut each of so many tasks, so that the threads end together.
  static int64_t parts_for(int64_t tasks) {
    const int64_t threads = at::get_num_threads();
    return tasks >= 6 * threads ? 1 : threads / std::gcd(tasks, threads);
  }
  int64_t row_parts() const {
    const int64_t blocks = Range{0, depth_}.pieces_of(kBlockRows);
    return blocks * parts_for(groups_ * blocks);
  }

  static float* scratch(int64_t size) {
    thread_local std::vector<float> memory;
    if (std::ssize(memory) < size) memory.resize(size);
    return memory.data();
  }

  template <class Visit>
  static void for_each_row_block(Range rows, Visit visit) {
    const int64_t count = rows.pieces_of(kBlockRows);
    for (int64_t i = 0; i < count; ++i) visit(rows.piece(i, count));
  }

  template <class Visit>
  void for_each_block(Range all_rows, Visit visit) const {
    const int64_t count = column_blocks();
    for_each_row_block(all_rows, [&](Range rows) {
      for (int64_t i = 0; i < count; ++i) visit(rows, positions().piece(i, count));
    });
  }

  /// Visits the contiguous runs of a block: where each is in the block and in the group's images
  /// (negative in the padding), and its length.
  template <class Visit>
  void for_each_run(Range rows, Range at, Visit visit) const {
    int64_t patch = 0;
    const auto run = [&](int64_t pixel, int64_t count) {
      if (count > 0) visit(patch, pixel, count * batch_);
      patch += count * batch_;
    };
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t tap = row % taps_;
      const int64_t top = tap / window_width_ * dilation_[0] - padding_[0];
      const int64_t left = tap % window_width_ * dilation_[1] - padding_[1];
      const int64_t channel = row / taps_ * plane_;
      for (int64_t i = at.begin / out_[1]; i * out_[1] < at.end; ++i) {
        const Range line{std::max<int64_t>(at.begin - i * out_[1], 0),
                         std::min(at.end - i * out_[1], out_[1])};
        const int64_t y = i * stride_[0] + top;
        const auto pixel = [&](int64_t x) { return channel + (y * in_[1] + x) * batch_; };
        if (y < 0 || y >= in_[0]) {
          run(-1, line.size());
        } else if (stride_[1] == 1) {
          const int64_t first = std::clamp(-left, line.begin, line.end);
          const int64_t last = std::clamp(in_[1] - left, first, line.end);
          run(-1, first - line.begin);
          run(pixel(first + left), last - first);
          run(-1, line.end - last);
        } else {
          for (int64_t j = line.begin; j < line.end; ++j) {
            const int64_t x = j * stride_[1] + left;
            run(x >= 0 && x < in_[1] ? pixel(x) : -1, 1);
          }
        }
      }
    }
  }

  /// A block of the patch matrix, valid until this thread's next.
  const float* gather(const float* x, int64_t group, Range rows, Range at) const {
    float* patches = scratch(rows.size() * at.size() * batch_);
    const float* image = x + group * channels_ * plane_;
    for_each_run(rows, at, [&](int64_t patch, int64_t pixel, int64_t length) {
      if (pixel < 0) {
        std::fill_n(patches + patch, length, 0.0F);
      } else {
        std::copy_n(image + pixel, length, patches + patch);
      }
    });
    return patches;
  }

  int64_t batch_, groups_, channels_, filters_, taps_, depth_, columns_, plane_;
  Pair in_, out_;
  int64_t window_width_;
  Pair stride_, padding_, dilation_;
};

/// The arguments from `stride` to `groups`, which both ops have in the same order.
struct Options {
  explicit Options(const c10::IValue* first)
      : stride(pair(first[0])),
        padding(pair(first[1])),
        dilation(pair(first[2])),
        is_transposed(first[3].toBool()),
        output_padding(pair(first[4])),
        groups(first[5].toInt()) {}

  static Pair pair(const c10::IValue& value) {
    const auto list = value.toListRef();
    return list.empty() ? Pair{} : Pair{list.front().toInt(), list.back().toInt()};
  }

  /// A transposed convolution is the input gradient of the plain one from its result to its input.
  Convolution between(const Tensor& input, const Tensor& weight, const Tensor& result) const {
    return {(is_transposed ? result : input).sizes(),
            weight.sizes(),
            (is_transposed ? input : result).sizes(),
            stride,
            padding,
            dilation};
  }

  Pair stride, padding, dilation;
  bool is_transposed;
  Pair output_padding;
  int64_t groups;
};

/// oneDNN keeps what it does better: channels-last tensors, narrow groups, and strides over a batch
/// too small to make runs.
bool suits(const Tensor& input, const Tensor& weight, const Options& options) {
  const auto is_channels_last = [](const Tensor& x) {
    return x.is_contiguous(at::MemoryFormat::ChannelsLast) && !x.is_contiguous();
  };
  return gemm::is_supported() && input.dim() == 4 && !is_channels_last(input) &&
         !is_channels_last(weight) &&
         (options.groups == 1 || std::min(weight.size(0) / options.groups, weight.size(1)) >= 8) &&
         (options.stride[1] == 1 || input.size(0) >= 4);
}

const float* in(const Tensor& x) { return x.defined() ? x.const_data_ptr<float>() : nullptr; }
float* out(const Tensor& x) { return x.mutable_data_ptr<float>(); }

}  // namespace

bool convolution(torch::jit::Stack& stack) {
  const Tensor input = stack[0].toTensor();
  const Options o(&stack[3]);
  if (!suits(input, stack[1].toTensor(), o)) return false;
  const Tensor weight = stack[1].toTensor().contiguous();
  const Tensor given_bias = stack[2].isTensor() ? stack[2].toTensor() : Tensor();
  const Tensor bias = given_bias.defined() ? given_bias.contiguous() : given_bias;
  const Tensor x = to_batch_last(input);
  const Tensor y =
      at::empty(o.is_transposed
                    ? at::native::conv_input_size(input.sizes(), weight.sizes(), o.padding,
                                                  o.output_padding, o.stride, o.dilation, o.groups)
                    : at::native::conv_output_size(input.sizes(), weight.sizes(), o.padding,
                                                   o.stride, o.dilation),
                input.options());
  if (o.is_transposed) {
    o.between(input, weight, y).input_gradient(in(x), in(weight), out(y));
  } else {
    o.between(input, weight, y).forward(in(x), in(weight), in(bias), out(y));
  }
  const Tensor result = to_batch_first(y);
  if (o.is_transposed && bias.defined()) result.add_(bias.view({-1, 1, 1}));
  stack = {result};
  return true;
}

bool convolution_backward(torch::jit::Stack& stack) {
  const Tensor grad_output = stack[0].toTensor();
  const Tensor input = stack[1].toTensor();
  const Options o(&stack[4]);
  if (!suits(input, stack[2].toTensor(), o)) return false;
  const Tensor weight = stack[2].toTensor().contiguous();
  const Convolution convolution = o.between(input, weight, grad_output);
  const auto wanted = stack[10].toListRef();
  const Tensor g = to_batch_last(grad_output);

  Tensor grad_input;
  if (wanted[0].toBool()) {
    const Tensor dx = at::empty(input.sizes(), input.options());
    if (o.is_transposed) {
      convolution.forward(in(g), in(weight), nullptr, out(dx));
    } else {
      convolution.input_gradient(in(g), in(weight), out(dx));
    }
    grad_input = to_batch_first(dx);
  }
  Tensor grad_weight;
  if (wanted[1].toBool()) {
    const Tensor x = to_batch_last(input);
    grad_weight = at::empty(weight.sizes(), weight.options());
    convolution.weight_gradient(in(o.is_transposed ? g : x), in(o.is_transposed ? x : g),
                                out(grad_weight));
  }
  const Tensor grad_bias = wanted[2].toBool() ? g.view({grad_output.size(1), -1}).sum(1) : Tensor();
  stack = {grad_input, grad_weight, grad_bias};
  return true;
}

}  // namespace lazuli::run::tuned
