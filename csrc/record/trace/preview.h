#pragma once

#include <optional>

#include "record/trace/trace.h"

namespace lazuli::record {

/// One op of a trace, to be run by itself for an op that needs a mask at once, as in `x[y == i]`.
/// The step is then neither cut nor waited for. It still has the op, and will give the same mask.
class Preview {
 public:
  /// Nothing unless the op is short and exact, reads only what has been launched, and has company.
  static std::optional<Preview> of(const Trace& trace, const run::Value& value);

  /// The job that it has to wait for.
  uint64_t ticket() const;
  /// Empty if an operand has failed.
  c10::Storage run() const;

 private:
  std::shared_ptr<const Call> call_;
  std::vector<std::pair<run::ValuePtr, int64_t>> operands_;  ///< each with its offset
  std::vector<int64_t> numbers_;
};

}  // namespace lazuli::record
