#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "lower/device_region.h"
#include "pjrt/client.h"
#include "plan/base/program.h"

namespace lazuli::compile {

/// The devices on which the programs of `xla:<index>` run: that one, or under SPMD all.
std::vector<pjrt::Device*> devices_behind(int index);

/// A program's regions, compiled for the forms in which its inputs lie in device memory.
struct Binding {
  struct Region {
    lower::DeviceRegion lowered;
    std::shared_ptr<pjrt::Executable> executable;
  };

  std::vector<pjrt::Device*> devices;
  std::vector<Region> regions;
  /// The program has nothing but regions, so its checks need not be waited for: each region that
  /// has some hands its verdict to the later ones, on the devices.
  bool is_chain = false;
  /// It is a chain that leaves its inputs as they were behind a failed check, its own or earlier.
  bool is_gated = false;
  int32_t last_with_checks = kNone;  ///< a region of a chain
};

/// The bindings of one program. A form is no part of a graph's identity, since it may be the
/// partitioner's choice in a step that has not been compiled yet. So the executor looks them up as
/// a job begins.
class Bindings {
 public:
  explicit Bindings(int device);

  const std::vector<pjrt::Device*>& devices() const { return devices_; }
  /// Waits for the compiler if need be. `forms` has, by id, those of the inputs that are on the
  /// devices. Null if a region could not be compiled. A program that first comes when it
  /// `follows_checks` of earlier ones is gated. Only one thread may call this and `peek`.
  std::shared_ptr<const Binding> find(const plan::Program& program, std::vector<FormPtr> forms,
                                      bool follows_checks);
  /// Null unless it has been found before.
  std::shared_ptr<const Binding> peek(const plan::Program& program,
                                      const std::vector<FormPtr>& forms) const;
  /// The error for which `find` gave null. It is returned only once.
  std::exception_ptr take_error();

 private:
  Binding bind(const plan::Program& program, std::vector<FormPtr> forms, bool follows_checks) const;

  std::vector<pjrt::Device*> devices_;
  Shape device_ids_;
  std::unordered_map<Hash, std::shared_ptr<const Binding>, Hash::Hasher> known_;
  std::mutex mutex_;
  std::exception_ptr error_;
};

}  // namespace lazuli::compile
