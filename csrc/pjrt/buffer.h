#pragma once

#include <memory>

#include "graph/type.h"
#include "pjrt/completion.h"

struct PJRT_Buffer;

namespace lazuli::pjrt {

struct Device;

/// Adds to the bytes that are in use on a device, as each `Buffer` does, and gives the total.
int64_t count_use(Device& device, int64_t bytes);

/// An array in the memory of one device. Its contents may still be on their way, and whatever uses
/// it waits for them. All members are thread-safe.
class Buffer {
 public:
  /// Takes ownership of `handle`.
  Buffer(Device& device, PJRT_Buffer* handle);
  Buffer(Buffer&& other) noexcept;
  Buffer& operator=(Buffer&&) = delete;
  ~Buffer();

  /// Starts to copy a row-major array, which `data` keeps alive and unchanged until that is done.
  /// With `borrows`, the CPU plugin uses it where it is.
  static Buffer upload(Device& device, const Type& type, std::shared_ptr<const void> data,
                       bool borrows = false);
  /// Starts to copy the contents, in row-major order. `data` must last until `done` is over.
  void download(void* data, Completion& done) const;
  /// The same, and waits.
  void download(void* data) const;
  Buffer copy_to(Device& other) const;

  Type type() const;
  /// Whether it has been donated.
  bool is_spent() const;

 private:
  friend class Executable;

  /// Keeps donated memory from being counted twice.
  void forget_if_spent() const;

  Device* device_;
  PJRT_Buffer* handle_;
  mutable int64_t bytes_ = 0;
};

}  // namespace lazuli::pjrt
