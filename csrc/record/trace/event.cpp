#include "record/trace/event.h"

#include <algorithm>

#include "record/base/startup.h"
#include "record/trace/session.h"
#include "run/collectives/pending.h"
#include "run/executor.h"

namespace lazuli::record {

Event::Event(int device) : device_(device) {
  if (!is_started()) return;
  Session& session = Session::get(device);
  ticket_ = session.locked([&](const Trace& trace) {
    return session.executor().last_ticket() + (trace.graph().nodes.empty() ? 0 : 1);
  });
}

Event Event::timed(int device) {
  Session& session = Session::get(device);
  Event event(device);
  const uint64_t ticket = event.launch();
  if (!run::collectives::wait_for_at_most(device, 0, {})) session.wait();
  event.time_ = session.executor().time_of(ticket);
  return event;
}

uint64_t Event::launch() const {
  Session& session = Session::get(device_);
  if (ticket_ > session.executor().last_ticket()) session.launch(Cut::kSync);
  return std::min(ticket_, session.executor().last_ticket());
}

bool Event::query() const {
  return ticket_ == 0 || Session::get(device_).executor().wait_for(launch(), {});
}

void Event::synchronize() const {
  if (ticket_ > 0) Session::get(device_).wait_for(launch());
}

}  // namespace lazuli::record
