#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <vector>

#include "pjrt/client.h"

namespace lazuli::record {

/// A program that no graph was lowered to, such as an export.
class ForeignModule {
 public:
  /// Compiles it for the current device.
  ForeignModule(std::string code, pjrt::Format format);

  /// Runs it on the current device, and waits for it. The inputs must be of its types.
  std::vector<at::Tensor> operator()(const std::vector<at::Tensor>& inputs);

 private:
  std::shared_ptr<pjrt::Executable> executable_for(int device);

  std::string code_;
  pjrt::Format format_;
  std::map<int, std::shared_ptr<pjrt::Executable>> executables_;  ///< guarded by the GIL
};

}  // namespace lazuli::record
