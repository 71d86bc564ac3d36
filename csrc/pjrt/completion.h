#pragma once

#include <functional>
#include <memory>

struct PJRT_Api;
struct PJRT_Event;

namespace lazuli::pjrt {

/// The end of some work that the devices have been given. Its copies share their state.
class Completion {
 public:
  /// `listener` is called on any thread, whenever all that has been added is over.
  explicit Completion(std::function<void()> listener = {});

  /// Takes ownership of `event`.
  void add(const PJRT_Api* api, PJRT_Event* event);
  bool is_over() const;
  /// Raises the first `Error`, once all is over.
  void wait() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace lazuli::pjrt
