#include "run/host/aten_call.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <bit>
#include <cstring>
#include <mutex>

#include "run/host/memory.h"
#include "support/parallel.h"

namespace lazuli::run {
namespace {

using Kind = Argument::Kind;

static_assert(static_cast<int>(DType::kBF16) == static_cast<int>(at::kBFloat16));
static_assert(static_cast<int>(DType::kU64) == static_cast<int>(at::kUInt64));

at::ScalarType scalar_type(DType dtype) { return static_cast<at::ScalarType>(dtype); }

c10::Scalar to_scalar(at::ScalarType type, const int64_t* bits) {
  const auto real = [&](int i) { return std::bit_cast<double>(bits[i]); };
  if (c10::isComplexType(type)) return c10::complex<double>(real(0), real(1));
  if (c10::isFloatingType(type)) return real(0);
  if (type == at::kBool) return *bits != 0;
  if (type == at::kUInt64) return static_cast<uint64_t>(*bits);
  return *bits;
}

at::Tensor number_tensor(const Argument& argument, const int64_t* numbers) {
  const at::ScalarType type = scalar_type(argument.dtype);
  const auto size = static_cast<int64_t>(c10::elementSize(type));
  at::Tensor tensor = host_tensor(allocate(size), {.dtype = argument.dtype, .item_size = size});
  if (type == at::kDouble || type == at::kLong) {
    std::memcpy(tensor.mutable_data_ptr(), numbers + argument.value, size);
  } else {
    tensor.fill_(to_scalar(type, numbers + argument.value));
  }
  if (argument.kind == Kind::kWrappedNumber) tensor.unsafeGetTensorImpl()->set_wrapped_number(true);
  return tensor;
}

bool varies(const Argument& argument) {
  return argument.kind >= Kind::kTensor || std::ranges::any_of(argument.items, varies);
}

c10::IValue to_ivalue(const Argument& argument, const c10::TypePtr& type,
                      std::span<const at::Tensor> operands, const int64_t* numbers) {
  switch (argument.kind) {
    case Kind::kNone:
      return {};
    case Kind::kBool:
      return argument.value != 0;
    case Kind::kInteger:
      return argument.value;
    case Kind::kText:
      return argument.text;
    case Kind::kDevice:
      return c10::Device(c10::kCPU);
    case Kind::kTensor:
      return operands[argument.value];
    case Kind::kNoTensor:
      return at::Tensor();
    case Kind::kNumber:
      return to_scalar(scalar_type(argument.dtype), numbers + argument.value);
    case Kind::kWrappedNumber:
    case Kind::kScalarTensor:
      return number_tensor(argument, numbers);
    case Kind::kSeed:
      return at::detail::createCPUGenerator(numbers[argument.value]);
    case Kind::kList:
      break;
  }
  const auto optional = type->cast<c10::OptionalType>();
  const c10::TypePtr element = (optional ? optional->getElementType() : type)->containedType(0);
  c10::impl::GenericList list(element);
  list.reserve(argument.items.size());
  for (const Argument& item : argument.items) {
    list.push_back(to_ivalue(item, element, operands, numbers));
  }
  return list;
}

/// A call's op, and those of its arguments that are the same at every run.
struct Prepared {
  explicit Prepared(const Call& call)
      : op(c10::Dispatcher::singleton().findSchemaOrThrow(call.op->name.c_str(),
                                                          call.op->overload.c_str())),

        arguments(call.arguments.size()) {
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (varies(call.arguments[i])) {
        varying.push_back(i);
      } else {
        arguments[i] = to_ivalue(call.arguments[i], op.schema().arguments()[i].type(), {}, nullptr);
      }
    }
  }

  torch::jit::Stack stack(const Call& call, std::span<const at::Tensor> operands,
                          const int64_t* numbers) const {
    torch::jit::Stack all = arguments;
    for (const size_t i : varying) {
      all[i] = to_ivalue(call.arguments[i], op.schema().arguments()[i].type(), operands, numbers);
    }
    return all;
  }

  c10::OperatorHandle op;

  torch::jit::Stack arguments;
  std::vector<size_t> varying;
};

const Prepared& prepare(const Call& call) {
  static auto* mutex = new std::mutex;
  const std::scoped_lock lock(*mutex);
  if (!call.prepared) call.prepared = std::make_shared<const Prepared>(call);
  return *static_cast<const Prepared*>(call.prepared.get());
}

bool lies_as(const at::Tensor& tensor, const Layout& layout) {
  for (int64_t d = 0; d < layout.rank(); ++d) {
    if (layout.sizes[d] > 1 && tensor.stride(d) != layout.strides[d]) return false;
  }
  return tensor.scalar_type() == scalar_type(layout.dtype) && tensor.storage_offset() == 0 &&
         tensor.is_conj() == layout.conjugate && tensor.is_neg() == layout.negative;
}

}  // namespace

PlainCpu::PlainCpu()
    : guard(c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
            c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset) {}

Layout layout_of(const at::TensorBase& tensor) {
  return {.dtype = static_cast<DType>(tensor.scalar_type()),
          .item_size = static_cast<int64_t>(tensor.itemsize()),
          .sizes = tensor.sizes().vec(),
          .strides = tensor.strides().vec(),
          .conjugate = tensor.is_conj(),
          .negative = tensor.is_neg()};
}

at::Tensor host_tensor(c10::Storage memory, const Layout& layout, int64_t offset) {
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(memory), c10::DispatchKeySet(c10::DispatchKey::CPU),
      c10::scalarTypeToTypeMeta(scalar_type(layout.dtype)));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(layout.sizes, layout.strides, offset);
  if (layout.conjugate) tensor._set_conj(true);
  if (layout.negative) tensor._set_neg(true);
  return tensor;
}

torch::jit::Stack invoke(const Call& call, std::span<const at::Tensor> operands,
                         const int64_t* numbers) {
  const Prepared& prepared = prepare(call);
  torch::jit::Stack stack = prepared.stack(call, operands, numbers);
  prepared.op.callBoxed(stack);
  return stack;
}

std::vector<at::Tensor> flatten(torch::jit::Stack returns) {
  std::vector<at::Tensor> tensors;
  for (c10::IValue& value : returns) {
    if (value.isTensor()) {
      tensors.push_back(std::move(value).toTensor());
    } else if (value.isTensorList()) {
      for (const c10::IValue& item : value.toListRef()) tensors.push_back(item.toTensor());
    }
  }
  return tensors;
}

c10::Storage adopt(const at::Tensor& result, const Layout& layout) {
  TORCH_CHECK(result.defined() && result.sizes() == c10::IntArrayRef(layout.sizes),
              "The result does not have the shape ", layout.sizes, " that was recorded for it.");
  if (result.has_storage() && result.use_count() == 1 && result.storage().use_count() == 1 &&
      lies_as(result, layout) && reinterpret_cast<uintptr_t>(result.storage().data()) % 64 == 0) {
    return result.storage();
  }
  c10::Storage memory = allocate(layout.bytes());
  host_tensor(memory, layout).copy_(result);
  return memory;
}

c10::Storage copy_of(const c10::Storage& memory, int64_t bytes) {
  c10::Storage copy = allocate(bytes);
  constexpr int64_t kPiece = 1 << 20;
  char* to = static_cast<char*>(copy.mutable_data());
  const char* from = bytes > 0 ? static_cast<const char*>(memory.data()) : nullptr;
  run_in_parallel((bytes + kPiece - 1) / kPiece, [&](int64_t i) {
    std::memcpy(to + i * kPiece, from + i * kPiece, std::min(kPiece, bytes - i * kPiece));
  });
  return copy;
}

}  // namespace lazuli::run
