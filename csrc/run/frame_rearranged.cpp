// The part of `Frame` that makes and reads packed weights and caches.

#include <algorithm>

#include "run/frame.h"
#include "run/host/aten_call.h"
#include "run/host/growing.h"
#include "run/host/memory.h"
#include "run/host/packed.h"
#include "run/host/repeated.h"
#include "support/settings.h"

namespace lazuli::run {

const c10::Storage& Frame::plain(ValueId value) {
  packer_.note(value, nullptr);
  if (const Rearranged* contents = rearranged_of(memory_[value])) move(value, contents->plain());
  return memory_[value];
}

void Frame::settle_inputs() {
  memory_.clear();
  if (!settings().device_memory) packer_.settle(*job_);
}

bool Frame::play_role(const plan::Instruction& instruction) {
  using Role = plan::Instruction::Role;
  const Node& node = graph_.nodes[instruction.nodes[0]];
  if (instruction.role == Role::kGrowsCache) return instruction.kernel && grow_cache(node);
  if (instruction.role == Role::kReordersCache) return reorder_cache(node);
  if (instruction.role == Role::kRepeatsHeads) return repeat_heads(node);
  if (instruction.role != Role::kCastsWeights || !instruction.packing) return false;
  cast_weights(node, *instruction.packing);
  return true;
}

bool Frame::grow_cache(const Node& cat) {
  const Call& call = *cat.call;
  const Use &old = graph_.uses_of(cat)[0], &more = graph_.uses_of(cat)[1];
  if (!Growing::suits(call) || more.value == kNone ||
      !call.operands[0].covers(graph_.values[old.value].bytes))
    return false;
  const char* first = static_cast<const char*>(plain(more.value).data()) +
                      numbers_[more.offset] * call.operands[1].item_size;
  memory_[cat.first_output] = Growing::append(call, memory_[old.value], first);
  return true;
}

bool Frame::reorder_cache(const Node& select) {
  const Call& call = *select.call;
  const Use &old = graph_.uses_of(select)[0], &beams = graph_.uses_of(select)[1];
  const Layout& whole = call.operands[0];
  const auto* cache = held_as<Growing>(memory_[old.value]);
  if (cache == nullptr || old.value == beams.value || whole.negative ||
      !whole.covers(graph_.values[old.value].bytes) || !whole.is_contiguous() ||
      !call.outputs[0].layout.is_contiguous()) {
    return false;
  }
  const at::Tensor order = host_tensor(plain(beams.value), call.operands[1], numbers_[beams.offset])
                               .to(at::kLong)
                               .contiguous();
  memory_[select.first_output] = cache->select(
      whole.size(0), {order.const_data_ptr<int64_t>(), static_cast<size_t>(order.numel())});
  return static_cast<bool>(memory_[select.first_output]);
}

bool Frame::repeat_heads(const Node& copy) {
  const Use& original = graph_.uses_of(copy).back();
  const int64_t bytes = graph_.values[copy.first_output].bytes, offset = numbers_[original.offset];
  kernels::Copy heads{copy.call->operands.back(), copy.call->outputs[0].layout};
  if (!Repeated::suits(heads) || !heads.to.covers(bytes)) return false;
  const auto* cache = offset == 0 ? held_as<Growing>(memory_[original.value]) : nullptr;
  const std::optional<Layout> spread = cache != nullptr ? cache->find(heads.from) : std::nullopt;
  if (spread) heads.from = *spread;
  const c10::Storage& memory = spread ? cache->memory() : plain(original.value);
  memory_[copy.first_output] = hold(std::make_unique<Repeated>(heads, memory, offset), bytes);
  return true;
}

void Frame::cast_weights(const Node& copy, const kernels::Packing& cast) {
  const ValueId weights = graph_.uses_of(copy)[cast.operand].value;
  packer_.note(weights, &cast);
  c10::Storage result = Packed::find(memory_[weights], cast);
  if (!result) {
    if (rearranged_of(memory_[weights]) != nullptr) plain(weights);
    result = allocate(cast.to.bytes());
    run_copy(cast, memory_[weights].data(), result.mutable_data());
  }
  memory_[copy.first_output] = std::move(result);
}

bool Frame::read_weights(const Node& node, const kernels::Packing& packing, Sources& sources) {
  const ValueId weights = graph_.uses_of(node)[packing.operand].value;
  packer_.note(weights, &packing);
  const bool is_plain = rearranged_of(memory_[weights]) == nullptr;
  sources[packing.operand] = is_plain ? memory_[weights] : Packed::find(memory_[weights], packing);
  return !is_plain && sources[packing.operand];
}

kernels::Kernel Frame::read_caches(const Node& node, Sources& sources) const {
  const std::span<const Use> uses = graph_.uses_of(node);
  const auto is_fresh = [](const Output& output) { return output.operand == Output::kFresh; };
  std::optional<Call> spread;
  for (size_t i = 0; i < uses.size(); ++i) {
    const auto* cache = uses[i].value != kNone ? held_as<Spread>(memory_[uses[i].value]) : nullptr;
    if (cache == nullptr || numbers_[uses[i].offset] != 0) continue;
    const std::optional<Layout> layout = cache->find(node.call->operands[i]);
    if (!layout || !std::ranges::all_of(node.call->outputs, is_fresh)) continue;
    if (!spread) spread = *node.call;
    spread->operands[i] = *layout;
    sources[i] = cache->memory();
  }
  if (!spread) return {};
  kernels::Kernel kernel = kernels::prepare(*spread, Machine::current());
  if (!kernel) sources.clear();
  return kernel;
}

}  // namespace lazuli::run
