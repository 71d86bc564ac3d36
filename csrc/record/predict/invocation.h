#pragma once

#include <ATen/core/Tensor.h>

#include "record/predict/op_info.h"

namespace lazuli::record {

/// What differs between the nodes of one `Call`.
struct CallInputs {
  struct Operand {
    const at::Tensor* tensor;
    bool is_written;
    bool is_overwritten;
  };

  int device = 0;
  c10::SmallVector<Operand, 8> operands;
  c10::SmallVector<int64_t, 8> numbers;
};

/// The arguments of one call, taken apart into a signature, device tensors and numbers. It points
/// into the arguments, which must outlive it.
class Invocation : public CallInputs {
 public:
  /// Raises if tensors of several devices are mixed. `call`, if given, receives the description of
  /// the arguments, and generators are then left as they are.
  Invocation(const OpInfo& info, c10::ArrayRef<c10::IValue> arguments, Call* call = nullptr);

  /// Whether two operands, at least one of them written, share a storage without being one view.
  bool has_written_alias() const;
  /// The signature, and all else that decides whether eager accepts the call: the rough size of
  /// each number, and how aliased operands overlap.
  Hash verdict_key() const { return verdict_key(signature); }
  /// The same for a call like it, whose signature is `key`.
  Hash verdict_key(Hash key) const;

  const OpInfo& info;
  c10::ArrayRef<c10::IValue> arguments;
  Hash signature;
  /// False if an argument is of a kind that graphs cannot hold.
  bool is_recordable = true;

 private:
  void scan(const c10::IValue& value, size_t parameter, Argument* out);
  void scan_tensor(const at::Tensor& tensor, size_t parameter, Argument* out);
  void add_number(Argument::Kind kind, at::ScalarType type, const c10::Scalar& value,
                  Argument* out);
  void add(Argument::Kind kind, int64_t value, Argument* out);

  Call* call_;
  Hash magnitudes_;
  bool computes_in_floats_ = false;
};

/// Raises unless `tensor`, which is not on `device`, may be this argument of an op that is.
void check_foreign_tensor(const OpInfo& info, size_t parameter, const at::Tensor& tensor,
                          int device);

}  // namespace lazuli::record
