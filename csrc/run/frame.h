#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <span>
#include <vector>

#include "compile/binding.h"
#include "kernels/kernels.h"
#include "lower/region.h"
#include "plan/base/program.h"
#include "run/device/flight.h"
#include "run/host/job.h"
#include "run/host/undo_log.h"
#include "run/packer.h"

namespace lazuli::run {

/// The memory of a job's values while it runs, and the kinds of instruction on them.
class Frame {
 public:
  /// For the instructions of a job's graph, or of a rewritten form of it.
  explicit Frame(const Graph& graph);
  explicit Frame(Job& job) : Frame(*job.graph) { attach(job); }

  const Graph& graph() const { return graph_; }

  /// Takes the job's inputs and numbers.
  void attach(Job& job);
  bool is_attached() const { return job_ != nullptr; }
  void set_numbers(size_t first, std::span<const int64_t> numbers);

  /// Lets instructions use up the inputs that only this job still refers to.
  void own_inputs() { owns_inputs_ = true; }
  bool owns_inputs() const { return owns_inputs_; }
  /// Until then, a few slices of an input may be written over. This puts them back.
  void restore_inputs() { undo_log_.restore(); }

  /// An instruction may write over the values in `expiring`, if nothing else shares them.
  void call_aten(const Node& node, std::span<const ValueId> expiring = {});
  /// `epilogue`, if given, is a loop that runs on the kernel's tiles.
  void call_kernel(const plan::Instruction& instruction,
                   const plan::Instruction* epilogue = nullptr);
  void call_loop(const Loop& loop, const kernels::Kernel& kernel);
  /// Runs a loop or a branch. `run_body(index, job)` gives a job of that body its outputs.
  using RunBody = std::function<void(size_t, Job&)>;
  void call_control(const Node& node, std::span<const ValueId> expiring, const RunBody& run_body);
  /// Does the instruction's work as its role allows. False if it has to be run as usual.
  bool play_role(const plan::Instruction& instruction);
  /// Raises if one of the region's checks fails.
  void call_xla(const lower::Region& region, const pjrt::Executable& executable,
                std::span<const ValueId> expiring);
  /// The same in device memory, where it may donate the values in `expiring`. It waits only if it
  /// has checks that it cannot leave to the `flight`.
  void call_devices(const compile::Binding& binding, int32_t region,
                    std::span<const ValueId> expiring, Flight& flight);

  c10::Storage& operator[](ValueId value) { return memory_[value]; }
  /// An input that it owns loses its memory for good, unless it `keeps_input`.
  void release(ValueId value, bool keeps_input = false);
  /// At the end of the job's run: lets go of all memory, and packs or unpacks the inputs.
  void settle_inputs();

 private:
  using Sources = c10::SmallVector<c10::Storage, 6>;

  /// Brings a value into the usual order, if it has been rearranged.
  const c10::Storage& plain(ValueId value);
  bool grow_cache(const Node& cat);
  bool reorder_cache(const Node& select);
  bool repeat_heads(const Node& copy);
  void cast_weights(const Node& copy, const kernels::Packing& cast);
  /// Fills in the weights, if the kernel can take them as they lie. True if they are packed.
  bool read_weights(const Node& node, const kernels::Packing& packing, Sources& sources);
  /// Fills in the `Spread` operands, if there are any and a kernel takes them as they lie. It gives
  /// that.
  kernels::Kernel read_caches(const Node& node, Sources& sources) const;

  void call_bodies_in_aten(const Node& node, std::span<const ValueId> expiring);
  /// The operands of a loop or a branch, as inputs for the jobs of its bodies.
  std::vector<ValuePtr> lend_operands(const Node& node, std::span<const ValueId> expiring);
  bool is_jobs_input(ValueId value) const;
  /// Lets go of the memory that an input had, if such a job has moved it.
  void follow_input(ValueId value);

  bool is_only_the_jobs(ValueId value) const;
  bool owns_input(ValueId value) const { return owns_inputs_ && is_only_the_jobs(value); }
  /// Whether the node may write over its first operand, once the slices are saved.
  bool writes_slices_of_input(const Node& node, std::span<const ValueId> expiring) const;
  c10::SmallVector<at::Tensor, 6> tensors_over(const Node& node,
                                               std::span<const c10::Storage> sources) const;
  bool is_unshared(ValueId value) const;
  /// Fills in the memory of the other operands, which for a written one is that of its next value.
  Sources operand_memory(const Node& node, std::span<const ValueId> expiring, Sources sources = {});
  /// The addresses of a loop's loads and stores. It gives the stores their memory.
  c10::SmallVector<void*, 32> tensors_of(const Loop& loop);
  /// Memory that holds `value` and may be written: its own if possible, else a copy.
  c10::Storage writable(ValueId value, std::span<const ValueId> expiring);

  /// Puts a region's parameters on the devices. Gives those whose buffers it may take.
  std::vector<size_t> place(const lower::DeviceRegion& region, Devices devices,
                            std::span<const ValueId> expiring);
  /// Gives a value other memory with the same contents, which an input keeps after the job.
  void move(ValueId value, c10::Storage memory);

  Job* job_ = nullptr;
  const Graph& graph_;
  std::vector<int64_t> numbers_;
  std::vector<c10::Storage> memory_;
  UndoLog undo_log_;
  Packer packer_;
  bool owns_inputs_ = false;
};

}  // namespace lazuli::run
