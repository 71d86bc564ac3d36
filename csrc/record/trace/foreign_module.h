#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <vector>

#include "pjrt/client.h"

namespace lazuli::record {

/// StableHLO that no graph was lowered to, such as an exported program.
class ForeignModule {
 public:
  /// Compiles it for the current device.
  explicit ForeignModule(std::string text);

  /// Runs `@main` on the current device, and waits for it. The inputs must be of its types.
  std::vector<at::Tensor> operator()(const std::vector<at::Tensor>& inputs);

 private:
  std::shared_ptr<pjrt::Executable> executable_for(int device);

  std::string text_;
  std::map<int, std::shared_ptr<pjrt::Executable>> executables_;  ///< guarded by the GIL
};

}  // namespace lazuli::record
