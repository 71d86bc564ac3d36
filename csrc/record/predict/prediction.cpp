#include "record/predict/prediction.h"

#include <ATen/ExpandUtils.h>

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include <c10/util/flat_hash_map.h>
#include "record/base/journal.h"
#include "record/predict/miniature.h"
#include "run/custom_call.h"
#include "run/host/aten_call.h"
#include "run/host/memory.h"
#include "support/settings.h"

namespace lazuli::record {
namespace {

constexpr size_t kCacheGeneration = 2048;

/// Operands of these layouts, which alias and overlap as the real ones do if `keep_overlap`.
std::vector<at::Tensor> make_up_operands(const Invocation& invocation, const Call& call,
                                         bool keep_overlap, bool with_ones) {
  const auto real = [&](size_t i) -> const at::Tensor& { return *invocation.operands[i].tensor; };
  std::vector<at::Tensor> operands;
  std::unordered_map<const c10::TensorImpl*, size_t> tensors;
  std::unordered_map<Hash, c10::Storage, Hash::Hasher> memories;
  for (size_t i = 0; i < call.operands.size(); ++i) {
    // Kernels also ask whether two arguments are one and the same tensor.
    const size_t first = tensors.try_emplace(real(i).unsafeGetTensorImpl(), i).first->second;
    if (first < i) {
      operands.push_back(operands[first]);
      continue;
    }
    const Layout& layout = call.operands[i];
    Hash place;
    place.add(reinterpret_cast<uintptr_t>(real(i).storage().unsafeGetStorageImpl()));
    if (!keep_overlap) {
      place.add(std::array{real(i).storage_offset(), layout.item_size});
      place.add(layout.sizes);
      place.add(layout.strides);
    }
    c10::Storage& memory = memories[place];
    if (!memory) {
      memory = run::allocate_zeros(keep_overlap ? static_cast<int64_t>(real(i).storage().nbytes())
                                                : layout.span() * layout.item_size);
    }
    operands.push_back(
        run::host_tensor(memory, layout, keep_overlap ? real(i).storage_offset() : 0));
    if (with_ones) operands.back().fill_(1);
  }
  return operands;
}

Layout dense_layout_of(const at::Tensor& result) {
  Layout layout = run::layout_of(result);
  if (!layout.is_dense()) layout.strides = at::infer_dense_strides(layout.sizes, layout.strides);
  return layout;
}

/// Runs the call, which has the invocation's arguments at some sizes, and fills in its outputs.
void probe(const Invocation& invocation, bool with_ones, Call& call, Prediction& prediction) {
  const auto operands =
      make_up_operands(invocation, call, invocation.has_written_alias(), with_ones);
  const torch::jit::Stack returns = run::invoke(call, operands, invocation.numbers.data());

  call.outputs.clear();
  std::unordered_map<const c10::TensorImpl*, int> written;  // their places among the outputs
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!invocation.operands[i].is_written) continue;
    written.try_emplace(operands[i].unsafeGetTensorImpl(), call.outputs.size());
    call.outputs.push_back({run::layout_of(operands[i]), static_cast<int>(i)});
  }
  prediction.resizes = std::ranges::any_of(call.outputs, [&](const Output& output) {
    return output.layout != call.operands[output.operand];
  });
  call.results.clear();
  for (const at::Tensor& result : run::flatten(returns)) {
    if (!result.defined()) {
      call.results.push_back(Call::kUndefined);
    } else if (const auto found = written.find(result.unsafeGetTensorImpl());
               found != written.end()) {
      call.results.push_back(found->second);
    } else {
      TORCH_CHECK(result.layout() == at::kStrided && result.has_storage() &&
                  !result.is_quantized());
      call.results.push_back(static_cast<int>(call.outputs.size()));
      call.outputs.push_back({dense_layout_of(result)});
    }
  }
  prediction.list_lengths.clear();
  for (const c10::IValue& value : returns) {
    prediction.list_lengths.push_back(value.isList() ? std::optional(value.toListRef().size())
                                                     : std::nullopt);
  }
}

/// Zeros are valid indices and ones are valid divisors, so one of them suits nearly every op.
bool try_probe(const Invocation& invocation, Call& call, Prediction& prediction) {
  const run::PlainCpu plain;
  const run::PooledKernels pooled;
  const run::SkippedCustomCalls skipped;
  for (const bool with_ones : {false, true}) {
    try {
      probe(invocation, with_ones, call, prediction);
      return true;
    } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): the real call will report it.
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
    }
  }
  return false;
}

/// Keeps what was used in this generation or the one before.
class Cache {
 public:
  std::shared_ptr<const Prediction> find(const Hash& key) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = young_.find(key); found != young_.end()) return found->second;
    const auto found = old_.find(key);
    return found == old_.end() ? nullptr : young_.emplace(key, found->second).first->second;
  }

  void insert(const Hash& key, std::shared_ptr<const Prediction> prediction) {
    const std::scoped_lock lock(mutex_);
    young_.emplace(key, std::move(prediction));
    if (++insertions_ % kCacheGeneration == 0) old_ = std::exchange(young_, {});
  }

 private:
  std::mutex mutex_;
  ska::flat_hash_map<Hash, std::shared_ptr<const Prediction>, Hash::Hasher> young_, old_;
  size_t insertions_ = 0;
};

std::shared_ptr<const Prediction> probe_small(const Invocation& invocation, const Call& small) {
  static auto* cache = new Cache;
  static metrics::Counter& probes = metrics::counter("MiniatureProbes");
  const Hash key = invocation.verdict_key(hash_arguments(small, /*with_layouts=*/true));
  if (auto known = cache->find(key)) return known;
  ++probes;
  auto call = std::make_shared<Call>(small);
  auto prediction = std::make_shared<Prediction>();
  if (try_probe(invocation, *call, *prediction) && !prediction->resizes)
    prediction->call = std::move(call);
  cache->insert(key, prediction);
  return prediction;
}

bool try_miniature(const Invocation& invocation, Call& call, Prediction& prediction) {
  if (invocation.has_written_alias()) return false;
  const auto miniature = Miniature::of(call, invocation.info.definition);
  if (!miniature) return false;
  const std::shared_ptr<const Prediction> small = probe_small(invocation, miniature->call());
  if (!small->call) return false;
  prediction.list_lengths = small->list_lengths;
  call.results = small->call->results;
  for (const auto& [layout, operand] : small->call->outputs) {
    const size_t result =
        std::ranges::find(call.results, std::ssize(call.outputs)) - call.results.begin();
    std::optional<Layout> full =
        operand == Output::kFresh ? miniature->enlarge(layout, result) : call.operands[operand];
    if (!full) return false;
    call.outputs.push_back({std::move(*full), operand});
  }
  return true;
}

bool writes_one_storage_twice(const Invocation& invocation) {
  std::vector<const void*> written;
  for (const Invocation::Operand& operand : invocation.operands) {
    if (operand.is_written) written.push_back(operand.tensor->storage().unsafeGetStorageImpl());
  }
  std::ranges::sort(written);
  return std::ranges::adjacent_find(written) != written.end();
}

bool may_fail(const OpInfo& info, const Call& call) {
  if (info.definition.lowering == nullptr || info.definition.is(lower::kMayFail)) return true;
  if (!info.definition.is(lower::kMayFailOnIntegers)) return false;
  const DType dtype = call.outputs[0].layout.dtype;
  // The probe has tried a divisor or an exponent that is a number, or one just like it.
  return !is_float(part_type(dtype)) && !(dtype == DType::kI64 && call.arguments[1].is_number());
}

Prediction make_prediction(const Invocation& invocation) {
  if (writes_one_storage_twice(invocation)) return {};
  auto call = std::make_shared<Call>();
  const Invocation described(invocation.info, invocation.arguments, call.get());
  Prediction prediction;
  if (!try_miniature(invocation, *call, prediction)) {
    static metrics::Counter& probes = metrics::counter("FullProbes");
    ++probes;
    if (!try_probe(invocation, *call, prediction)) return {};
  }
  call->structure = hash_structure(*call);
  for (const Output& output : call->outputs) call->hash.add(output.layout.sizes);
  prediction.may_fail = may_fail(invocation.info, *call);
  if (const auto bounds_of = invocation.info.definition.index_bounds)
    prediction.bounds = bounds_of(*call);
  prediction.call = std::move(call);
  return prediction;
}

}  // namespace

std::shared_ptr<const Prediction> predict(const Invocation& invocation) {
  static auto* cache = new Cache;
  const Hash key = invocation.verdict_key();
  if (auto known = cache->find(key)) return known;
  const double start = now();
  auto prediction = std::make_shared<const Prediction>(make_prediction(invocation));
  cache->insert(key, prediction);
  // Each structure's first prediction is kept under that key too, to tell that it has been seen.
  const bool is_news = !prediction->call || settings().compiles_each_size() ||
                       !cache->find(prediction->call->structure);
  if (is_news && prediction->call) cache->insert(prediction->call->structure, prediction);
  journal::note_probe(start, is_news);
  return prediction;
}

}  // namespace lazuli::record
