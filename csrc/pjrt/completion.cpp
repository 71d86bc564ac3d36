#include "pjrt/completion.h"

#include <condition_variable>
#include <mutex>

#include "pjrt/api.h"
#include "pjrt/error.h"

namespace lazuli::pjrt {

struct Completion::State {
  void end_one(const std::exception_ptr& failure) {
    std::unique_lock lock(mutex);
    if (!error) error = failure;
    if (--pending > 0) return;
    lock.unlock();
    over.notify_all();
    if (listener) listener();
  }

  std::function<void()> listener;
  std::mutex mutex;
  std::condition_variable over;
  int pending = 0;
  std::exception_ptr error;
};

Completion::Completion(std::function<void()> listener)
    : state_(std::make_shared<State>(std::move(listener))) {}

void Completion::add(const PJRT_Api* api, PJRT_Event* event) {
  struct Waiter {
    const PJRT_Api* api;
    std::shared_ptr<State> state;
  };
  const auto on_ready = [](PJRT_Error* error, void* pointer) {
    const std::unique_ptr<Waiter> waiter(static_cast<Waiter*>(pointer));
    waiter->state->end_one(error ? std::make_exception_ptr(take_error(waiter->api, error))
                                 : nullptr);
  };
  const Owned<PJRT_Event> owned = own(api, event);
  {
    const std::scoped_lock lock(state_->mutex);
    ++state_->pending;
  }
  try {
    PJRT_CALL(api, Event_OnReady, .event = event, .callback = on_ready,
              .user_arg = new Waiter{api, state_});
  } catch (const Error&) {
    state_->end_one(std::current_exception());
  }
}

bool Completion::is_over() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->pending == 0;
}

void Completion::wait() const {
  std::unique_lock lock(state_->mutex);
  state_->over.wait(lock, [&] { return state_->pending == 0; });
  if (state_->error) std::rethrow_exception(state_->error);
}

}  // namespace lazuli::pjrt
