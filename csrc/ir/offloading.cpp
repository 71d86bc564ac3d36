#include "ir/offloading.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace lazuli::ir {
namespace {

Attributes placement(Memory memory) {
  return {{"call_target_name", "annotate_device_placement"},
          {"has_side_effect", true},
          {.name = memory == Memory::kHost
                       ? R"(mhlo.frontend_attributes = {_xla_buffer_placement = "pinned_host"})"
                       : R"(mhlo.frontend_attributes = {_xla_buffer_placement = "device"})"}};
}

bool places(const Operation& op, Memory memory) {
  return op.opcode == "stablehlo.custom_call" &&
         op.attributes.back().name == placement(memory).back().name;
}

bool has_placements(const Block& block) {
  return std::ranges::any_of(block.operations, [](const Operation& op) {
    return places(op, Memory::kHost) || places(op, Memory::kDevice) ||
           std::ranges::any_of(op.regions, has_placements);
  });
}

bool takes_part(const Operation& op) {
  return op.opcode == "stablehlo.slice" || op.opcode == "stablehlo.dynamic_slice";
}

bool is_barrier(const Operation& op) { return op.opcode == "stablehlo.optimization_barrier"; }

/// Whether each result is a view of the operand in its place.
bool is_view(const Operation& op) {
  return takes_part(op) || is_barrier(op) || op.opcode == "stablehlo.reshape" ||
         op.opcode == "stablehlo.transpose" || op.opcode == "stablehlo.broadcast_in_dim";
}

class Offloader {
 public:
  explicit Offloader(const Block& body) {
    note_uses(body);
    choose(body);
  }

  int64_t count() const { return std::ssize(round_trips_) + std::ssize(row_writes_); }

  void rewrite(Block& block) {
    std::vector<Operation>& written = block.operations;
    for (Operation& op : std::exchange(written, {})) {
      for (Block& region : op.regions) rewrite(region);
      if (places(op, Memory::kHost) || places(op, Memory::kDevice))
        op = {"stablehlo.convert", op.operands, op.results};
      const Tensor result = op.results.empty() ? Tensor() : op.results[0];
      const auto is_in = [&](const Ids& ids) { return result && ids.contains(result.id()); };
      const auto send = [&](Tensor& x) {
        const Tensor source = std::exchange(x, like(x));
        written.push_back({"stablehlo.custom_call", {source}, {x}, placement(Memory::kHost)});
      };
      if (is_in(round_trips_)) send(op.operands[0]);
      if (is_in(row_writes_)) send(op.operands[1]);
      if (is_in(row_reads_)) {
        op.results[0] = like(result);
        op = {"stablehlo.convert", written.emplace_back(op).results, {result}};
      }
      if (is_in(round_trips_) || is_in(row_reads_))
        op = {"stablehlo.custom_call", op.operands, {result}, placement(Memory::kDevice)};
      written.push_back(std::move(op));
    }
  }

 private:
  using Ids = std::unordered_set<int64_t>;

  struct Use {
    const Operation* reader;  ///< null for the result of a block
    size_t index;
  };

  Tensor like(const Tensor& x) { return {x.builder(), ++last_id_, x.type()}; }

  void note_uses(const Block& block) {
    for (const Tensor& x : block.arguments) last_id_ = std::max(last_id_, x.id());
    for (const Operation& op : block.operations) {
      for (size_t i = 0; i < op.operands.size(); ++i)
        uses_[op.operands[i].id()].push_back({&op, i});
      for (const Block& region : op.regions) note_uses(region);
      for (const Tensor& x : op.results) {
        producers_[x.id()] = &op;
        last_id_ = std::max(last_id_, x.id());
      }
    }
    for (size_t i = 0; i < block.results.size(); ++i)
      uses_[block.results[i].id()].push_back({nullptr, i});
  }

  void choose(const Block& block) {
    for (const Operation& op : block.operations) {
      for (const Block& region : op.regions) choose(region);
      if (places(op, Memory::kHost) && only_comes_back(op.results[0]))
        round_trips_.insert(op.results[0].id());
      if (op.opcode != "stablehlo.while") continue;
      for (size_t slot = 0; slot < op.results.size(); ++slot) {
        const Operation* write = write_of_placed_rows(op, slot);
        Ids reads;
        if (write == nullptr || !find_reads(op.results[slot], reads) || reads.empty()) continue;
        row_writes_.insert(write->results[0].id());
        row_reads_.merge(reads);
      }
    }
  }

  /// Whether it is read, and only to be placed on the device.
  bool only_comes_back(const Tensor& x) {
    const std::vector<Use>& uses = uses_[x.id()];
    return !uses.empty() && std::ranges::all_of(uses, [&](const Use& use) {
      const auto [op, index] = use;
      if (op == nullptr) return false;
      return places(*op, Memory::kDevice) ||
             (is_view(*op) && index < op->results.size() && only_comes_back(op->results[index]));
    });
  }

  /// Null unless all that the loop does with this part of its state is to fill it with rows that
  /// were placed on the host.
  const Operation* write_of_placed_rows(const Operation& loop, size_t slot) {
    const Block& body = loop.regions[1];
    const Operation* initial = producers_[loop.operands[slot].id()];
    const Operation* write = producers_[body.results[slot].id()];
    if (initial == nullptr || initial->opcode != "stablehlo.broadcast_in_dim" || write == nullptr ||
        write->opcode != "stablehlo.dynamic_update_slice" ||
        write->operands[0].id() != body.arguments[slot].id() ||
        uses_[body.arguments[slot].id()].size() != 1 ||
        uses_[body.results[slot].id()].size() != 1 ||
        !uses_[loop.regions[0].arguments[slot].id()].empty()) {
      return nullptr;
    }
    const Operation* row = producers_[write->operands[1].id()];
    while (row != nullptr && is_view(*row)) row = producers_[row->operands[0].id()];
    return row != nullptr && places(*row, Memory::kHost) ? write : nullptr;
  }

  /// False if anything but rows is taken from the stack, or if one does more than come back.
  bool find_reads(const Tensor& stack, Ids& reads) {
    return std::ranges::all_of(uses_[stack.id()], [&](const Use& use) {
      const auto [op, index] = use;
      if (op == nullptr) return false;
      if (is_barrier(*op)) return find_reads(op->results[index], reads);
      if (!takes_part(*op) || !only_comes_back(op->results[0])) return false;
      reads.insert(op->results[0].id());
      return true;
    });
  }

  // Until `rewrite` moves the operations.
  std::unordered_map<int64_t, std::vector<Use>> uses_;
  std::unordered_map<int64_t, const Operation*> producers_;

  Ids round_trips_, row_writes_, row_reads_;  ///< operations, by their results
  int64_t last_id_ = 0;
};

}  // namespace

Tensor place(const Tensor& x, Memory memory) {
  return x.builder().emit("stablehlo.custom_call", {x}, {x.type()}, placement(memory))[0];
}

int64_t settle_placements(Function& function) {
  if (!has_placements(function.body)) return 0;
  Offloader offloader(function.body);
  offloader.rewrite(function.body);
  return offloader.count();
}

}  // namespace lazuli::ir
