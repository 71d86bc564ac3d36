#pragma once

#include <array>
#include <bit>
#include <string_view>

#include "kernels/kernels.h"

namespace lazuli::kernels::LAZULI_ISA {

/// An operand or an output of a call. Applied to the arguments of a run, it gives its memory.
struct Slot : Layout {
  int index = kNone;

  explicit operator bool() const { return index != kNone; }
  template <class T = float>
  T* as(const Arguments& in) const {
    return index == kNone ? nullptr : static_cast<T*>(in.tensors[index]);
  }
  float* operator()(const Arguments& in) const { return as(in); }

  /// A negative `dim` counts from the end.
  int64_t stride(int64_t dim) const { return strides[dim < 0 ? dim + rank() : dim]; }
};

/// Absent tensors pass.
bool are_contiguous(std::initializer_list<Slot> slots);

/// A number of a call, or a constant in place of one that it lacks.
struct Number {
  int64_t index = kNone;
  bool is_float = true;
  double otherwise = 0;

  double operator()(const Arguments& in) const {
    if (index == kNone) return otherwise;
    const int64_t bits = in.numbers[index];
    return is_float ? std::bit_cast<double>(bits) : static_cast<double>(bits);
  }
};

using Pair = std::array<int64_t, 2>;

/// A call, as the function that prepares its kernel sees it. Arguments go by their names.
class Site {
 public:
  Site(const Call& call, const Machine& machine, std::optional<Packing>& packing)
      : call_(call), machine_(machine), packing_(packing) {}

  const Machine& machine() const { return machine_; }
  const std::string& family() const { return call_.op->family; }
  bool writes_operand() const { return call_.outputs[0].operand != Output::kFresh; }
  bool has(std::string_view name) const;
  /// These give an empty slot for what is absent.
  Slot tensor(std::string_view name) const;
  std::vector<Slot> tensors(std::string_view name) const;
  Slot result(size_t index) const;
  Number number(std::string_view name, double otherwise = 0) const;
  int64_t integer(std::string_view name) const;
  Shape integers(std::string_view name) const;
  std::string_view text(std::string_view name) const { return call_.find(name)->text; }
  /// A list of two integers, of which one may stand for both.
  Pair pair(std::string_view name, Pair if_empty = {}) const;

  /// Says that the kernel can also take these weights as contiguous panels. A panel has `width`
  /// indices of `dim`, which are innermost in it.
  void accept_panels(const Slot& weights, int64_t dim, int64_t width) const;

 private:
  const Call& call_;
  const Machine& machine_;
  std::optional<Packing>& packing_;
};

/// The same kernel, with a count of its runs under `kernel::<name>`.
Kernel counted(const std::string& name, Kernel kernel);

// Each gives an empty kernel for a call that it does not cover.
Kernel clone(const Site& site);
Kernel concatenation(const Site& site);
Kernel flip(const Site& site);
Kernel repetition(const Site& site);
Kernel padding_from_inside(const Site& site);
Kernel extreme(const Site& site);
Kernel top_k(const Site& site);
Kernel tiny_products(const Site& site);
Kernel matrix_product(const Site& site);
Kernel product_with_weights(const Site& site);
Kernel integer_product(const Site& site);
Kernel product_with_scaled_rows(const Site& site);
Kernel product_with_int4_blocks(const Site& site);
Kernel quantized_linear(const Site& site);
Kernel sparse_product(const Site& site);
Kernel complex_products(const Site& site);
Kernel convolution(const Site& site);
Kernel convolution_backward(const Site& site);
Kernel max_pool(const Site& site);
Kernel max_pool_backward(const Site& site);
Kernel batch_norm(const Site& site);
Kernel batch_norm_backward(const Site& site);
Kernel group_norm(const Site& site);
Kernel group_norm_backward(const Site& site);
Kernel layer_norm(const Site& site);
Kernel layer_norm_backward(const Site& site);
Kernel embedding(const Site& site);
Kernel embedding_backward(const Site& site);
Kernel index_select(const Site& site);
Kernel gather(const Site& site);
Kernel subscript(const Site& site);
Kernel index_put(const Site& site);
Kernel index_add_or_copy(const Site& site);
Kernel scatter(const Site& site);
Kernel softmax(const Site& site);
Kernel log_softmax(const Site& site);
Kernel cross_entropy_backward(const Site& site);
Kernel lstm_steps(const Site& site);
Kernel lstm_steps_backward(const Site& site);
Kernel gru_steps(const Site& site);
Kernel gru_steps_backward(const Site& site);
Kernel attention(const Site& site);
Kernel attention_backward(const Site& site);

}  // namespace lazuli::kernels::LAZULI_ISA
