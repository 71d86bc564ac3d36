#include "record/predict/invocation.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>

#include "record/base/generator.h"
#include "run/host/aten_call.h"

namespace lazuli::record {
namespace {

using Kind = Argument::Kind;

/// Kernels accept or refuse a number by its sign, by whether it is a probability, and by the dtypes
/// that can hold it. Numbers that are alike in all of these get the same class.
uint64_t magnitude_class(double value) {
  static constexpr std::array kLimits{
      0.0,     0.5,          1.0,          127.0,  128.0,      255.0,           32767.0, 32768.0,
      65504.0, 2147483647.0, 2147483648.0, 0x1p63, 0x1.fep127, double{FLT_MAX}, DBL_MAX};
  if (std::isnan(value)) return ~uint64_t{0};
  const auto* limit = std::ranges::lower_bound(kLimits, std::abs(value));
  const bool on_limit = limit != kLimits.end() && *limit == std::abs(value);
  return (limit - kLimits.begin()) * 4 + (on_limit ? 2 : 0) + (value < 0 ? 1 : 0);
}

bool is_same_view(const at::Tensor& a, const at::Tensor& b) {
  return a.storage_offset() == b.storage_offset() && a.sizes() == b.sizes() &&
         a.strides() == b.strides() && a.dtype() == b.dtype();
}

/// Visits each operand that lies in the storage of another, written one: `visit(written, other)`.
template <class Visit>
void for_each_written_alias(const Invocation& invocation, Visit visit) {
  const auto& operands = invocation.operands;
  const auto storage = [&](size_t i) {
    return operands[i].tensor->storage().unsafeGetStorageImpl();
  };
  c10::SmallVector<std::pair<const c10::StorageImpl*, size_t>, 8> written;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].is_written) written.emplace_back(storage(i), i);
  }
  if (written.empty()) return;
  std::ranges::sort(written);
  for (size_t j = 0; j < operands.size(); ++j) {
    const auto sharers = std::ranges::equal_range(written, storage(j), {},
                                                  [](const auto& each) { return each.first; });
    // Of many that are written in one storage the first stands for all: that call runs at once.
    if (!sharers.empty() && sharers.front().second != j) visit(sharers.front().second, j);
  }
}

}  // namespace

void check_foreign_tensor(const OpInfo& info, size_t parameter, const at::Tensor& tensor,
                          int device) {
  const OpInfo::Parameter& role = info.parameters[parameter];
  TORCH_CHECK(tensor.is_cpu() && (role.may_be_on_cpu || (tensor.dim() == 0 && !role.is_written)),
              "Expected all tensors to be on the same device, but found at least two devices, "
              "xla:",
              device, " and ", tensor.device(), "! The argument '", info.argument_names[parameter],
              "' of ", info.name, " is on ", tensor.device(), ": move it with .to(\"xla",
              device == 0 && tensor.is_cpu() ? "" : c10::str(":", device), "\").");
}

Invocation::Invocation(const OpInfo& op, c10::ArrayRef<c10::IValue> values, Call* call)
    : info(op), arguments(values), call_(call) {
  device = device_of(values);
  signature = info.identity;
  signature.add(static_cast<uint64_t>(c10::get_default_dtype_as_scalartype()));
  if (info.is_aten && !arguments.empty() && arguments[0].isTensor()) {
    const at::Tensor& first = arguments[0].toTensor();
    computes_in_floats_ = first.defined() && first.is_xla() && first.is_floating_point();
  }
  if (call != nullptr) {
    call->arguments.resize(arguments.size());
    call->operands.reserve(4);
  }
  for (size_t i = 0; i < arguments.size(); ++i) {
    scan(arguments[i], i, call != nullptr ? &call->arguments[i] : nullptr);
  }
  if (call == nullptr) return;
  call->op = &info;
  call->number_count = static_cast<int>(numbers.size());
  call->default_float = static_cast<DType>(c10::get_default_dtype_as_scalartype());
  call->hash = signature;
}

void Invocation::add(Kind kind, int64_t value, Argument* out) {
  signature.add(static_cast<uint64_t>(value) * 16 + static_cast<uint64_t>(kind));
  if (value >> 59 != 0) signature.add(value);
  if (out != nullptr) *out = {.kind = kind, .value = value};
}

void Invocation::add_number(Kind kind, at::ScalarType type, const c10::Scalar& value,
                            Argument* out) {
  // A schedule may give the int 1 at one step and a float at the next. That is no new graph.
  if (computes_in_floats_ && type == at::kLong &&
      (kind == Kind::kNumber || kind == Kind::kWrappedNumber) &&
      std::abs(value.toDouble()) < 0x1p24) {
    type = at::kDouble;
  }
  add(kind, std::ssize(numbers), out);
  signature.add(static_cast<uint64_t>(type));
  if (out != nullptr) out->dtype = static_cast<DType>(type);

  const c10::complex<double> number = value.toComplexDouble();
  if (c10::isIntegralType(type, /*includeBool=*/true)) {
    numbers.push_back(type == at::kUInt64 ? static_cast<int64_t>(value.toUInt64())
                                          : value.toLong());
  } else {
    numbers.push_back(std::bit_cast<int64_t>(number.real()));
  }
  if (c10::isComplexType(type)) {
    numbers.push_back(std::bit_cast<int64_t>(number.imag()));
    magnitudes_.add(magnitude_class(number.imag()));
  }
  if (info.is_aten && kind != Kind::kSeed) {
    magnitudes_.add(info.definition.is(lower::kSizedByNumbers) ? numbers.back()
                                                               : magnitude_class(number.real()));
  }
}

void Invocation::scan_tensor(const at::Tensor& tensor, size_t parameter, Argument* out) {
  if (!tensor.defined()) return add(Kind::kNoTensor, 0, out);
  if (!tensor.is_xla() || tensor.get_device() != device) {
    check_foreign_tensor(info, parameter, tensor, device);
    if (tensor.dim() > 0) {
      is_recordable = false;
      return;
    }
    const bool is_python = tensor.unsafeGetTensorImpl()->is_wrapped_number();
    const c10::Scalar value =
        is_python && tensor.scalar_type() == at::kDouble
            ? c10::Scalar(*static_cast<const double*>(tensor.const_data_ptr()))
            : (run::PlainCpu(), tensor.item());
    return add_number(is_python ? Kind::kWrappedNumber : Kind::kScalarTensor, tensor.scalar_type(),
                      value, out);
  }
  add(Kind::kTensor, std::ssize(operands), out);
  signature.add(static_cast<uint64_t>(tensor.scalar_type()) * 4 + (tensor.is_conj() ? 2 : 0) +
                (tensor.is_neg() ? 1 : 0));
  signature.add(std::span(tensor.sizes().data(), tensor.sizes().size()));
  for (const int64_t stride : tensor.strides()) signature.add(stride);
  operands.push_back(
      {&tensor, info.writes(parameter, arguments), info.parameters[parameter].is_overwritten});
  if (call_ != nullptr) call_->operands.push_back(run::layout_of(tensor));
}

void Invocation::scan(const c10::IValue& value, size_t parameter, Argument* out) {
  const OpInfo::Parameter& role = info.parameters[parameter];
  if (value.isTensor()) return scan_tensor(value.toTensor(), parameter, out);
  if (role.is_generator) {
    const int64_t seed = call_ != nullptr ? 0 : next_key(value.toOptional<at::Generator>(), device);
    return add_number(Kind::kSeed, at::kLong, seed, out);
  }
  if (value.isNone()) return add(Kind::kNone, 0, out);
  if (value.isDouble() || (role.is_scalar && value.isScalar())) {
    const c10::Scalar number = value.toScalar();
    return add_number(Kind::kNumber, number.type(), number, out);
  }
  if (value.isInt()) return add(Kind::kInteger, value.toInt(), out);
  if (value.isBool()) return add(Kind::kBool, static_cast<int64_t>(value.toBool()), out);
  if (value.isDevice()) return add(Kind::kDevice, 0, out);
  if (value.isString()) {
    add(Kind::kText, 0, out);
    signature.add(value.toStringView());
    if (out != nullptr) out->text = value.toStringRef();
  } else if (value.isList()) {
    const c10::ArrayRef<c10::IValue> items = value.toListRef();
    add(Kind::kList, std::ssize(items), out);
    if (out != nullptr) out->items.resize(items.size());
    for (size_t i = 0; i < items.size(); ++i) {
      scan(items[i], parameter, out != nullptr ? &out->items[i] : nullptr);
    }
  } else {
    is_recordable = false;
  }
}

bool Invocation::has_written_alias() const {
  bool found = false;
  for_each_written_alias(*this, [&](size_t i, size_t j) {
    found = found || !is_same_view(*operands[i].tensor, *operands[j].tensor);
  });
  return found;
}

Hash Invocation::verdict_key(Hash key) const {
  key.add(magnitudes_);
  for_each_written_alias(*this, [&](size_t i, size_t j) {
    key.add(i * operands.size() + j);
    key.add(static_cast<uint64_t>(operands[i].tensor->is_same(*operands[j].tensor)));
    key.add(operands[i].tensor->storage_offset() - operands[j].tensor->storage_offset());
  });
  return key;
}

}  // namespace lazuli::record
