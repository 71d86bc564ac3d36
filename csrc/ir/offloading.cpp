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

Operation placing(const Tensor& x, const Tensor& result, Memory memory) {
  return {"stablehlo.custom_call", {x}, {result}, placement(memory)};
}

bool is_product(const Operation& op) {
  return op.opcode == "stablehlo.dot_general" || op.opcode == "stablehlo.convolution";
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
    Transfers transfers(*this);
    for (Operation& op : block.operations) {
      transfers.fetch_for(op);
      for (Block& region : op.regions) rewrite(region);
      const auto is_in = [&](const Ids& ids) {
        return !op.results.empty() && ids.contains(op.results[0].id());
      };
      if (is_in(round_trips_)) {
        transfers.send(op.operands[0], op.results[0]);
      } else if (places(op, Memory::kHost) || places(op, Memory::kDevice)) {
        transfers.add({"stablehlo.convert", op.operands, op.results});
      } else if (is_in(row_reads_)) {
        const Tensor row = std::exchange(op.results[0], like(op.results[0]));
        transfers.add(op);
        transfers.add(placing(op.results[0], row, Memory::kDevice));
      } else {
        if (is_in(row_writes_)) {
          const Tensor row = std::exchange(op.operands[1], like(op.operands[1]));
          transfers.add(placing(row, op.operands[1], Memory::kHost));
        }
        transfers.add(std::move(op));
      }
    }
    block.operations = transfers.finish();
  }

 private:
  using Ids = std::unordered_set<int64_t>;

  struct Use {
    const Operation* reader;  ///< null for the result of a block
    size_t index;
  };

  /// The new operations of one block. XLA would schedule a round trip's two copies side by side,
  /// and save nothing. So barriers tie them to products, whose results it stores anyway: a value
  /// has left by the end of the next one, and comes back only after the last one before its reader.
  class Transfers {
   public:
    explicit Transfers(Offloader& ids) : ids_(ids) {}

    void add(Operation op) {
      const bool is_anchor = is_product(op) && !away_.empty();
      operations_.push_back(std::move(op));
      if (away_.empty()) last_product_ = {};
      if (!is_anchor) return;
      Tensor& stored = operations_.back().results[0];
      const Tensor product = std::exchange(stored, ids_.like(stored));
      Operation barrier{"stablehlo.optimization_barrier", {stored}, {product}};
      const auto tie = [&](Tensor& x) {
        barrier.operands.push_back(std::exchange(x, ids_.like(x)));
        barrier.results.push_back(x);
      };
      for (const int64_t id : std::exchange(leaving_, {})) tie(away_.at(id).on_host);
      // A weight's gradient could wait until the end, and would keep its factors on the device.
      if (last_product_) tie(last_product_);
      last_product_ = product;
      operations_.push_back(std::move(barrier));
    }

    /// `x` leaves, and will come back as `result`.
    void send(const Tensor& x, const Tensor& result) {
      const Tensor on_host = ids_.like(x);
      operations_.push_back(placing(x, on_host, Memory::kHost));
      away_[result.id()] = {on_host, result};
      leaving_.push_back(result.id());
    }

    /// Brings back what the operation or its regions read.
    void fetch_for(const Operation& op) {
      for (const Block& region : op.regions) {
        for (const Operation& inner : region.operations) fetch_for(inner);
      }
      for (const Tensor& x : op.operands) {
        const auto entry = away_.extract(x.id());
        if (entry.empty()) continue;
        auto [on_host, result] = entry.mapped();
        if (std::erase(leaving_, x.id()) == 0) {
          const Tensors tied{ids_.like(on_host), ids_.like(last_product_)};
          operations_.push_back({"stablehlo.optimization_barrier", {on_host, last_product_}, tied});
          on_host = tied[0];
        }
        operations_.push_back(placing(on_host, result, Memory::kDevice));
      }
    }

    std::vector<Operation> finish() { return std::move(operations_); }

   private:
    struct Away {
      Tensor on_host, result;
    };

    Offloader& ids_;
    std::vector<Operation> operations_;
    std::unordered_map<int64_t, Away> away_;  ///< by result
    std::vector<int64_t> leaving_;            ///< those that were sent since the last product
    Tensor last_product_;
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
