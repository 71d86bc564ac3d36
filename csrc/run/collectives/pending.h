#pragma once

#include <chrono>

#include "run/collectives/collective.h"
#include "run/host/job.h"

/// The collectives that have been recorded and are not over.
///
/// In a graph, a collective is a call of `lazuli::start_collective`, whose one number is its
/// ticket. That hands the inputs to a channel and returns. The results belong to no graph: they
/// arrive as uploads do, and whoever needs one waits for it. Starting a ticket again does nothing.
namespace lazuli::run::collectives {

class Channel;
using Ticket = int64_t;

/// Sets the `arrival` of `results`, which are one value for each output. Raises after `abandon`.
Ticket enrol(Channel& channel, Collective collective, const std::vector<ValuePtr>& results);
/// For a collective that is `on_devices`, its one operand's memory takes the place of the call.
bool is_on_devices(Ticket ticket);
void start_on_devices(Ticket ticket, c10::Storage memory);
/// Takes part without data, so that the other members hear of `error` instead of waiting.
void forfeit(Ticket ticket, const std::exception_ptr& error);
/// Fails the collectives of a channel, pending and future, with this message.
void abandon(const Channel& channel, const std::string& message);

// Each device has its own, since threads may be replicas of each other.

/// Whether at most `count` are pending, after waiting for at most `patience`.
bool wait_for_at_most(int device, size_t count, std::chrono::milliseconds patience);
/// Whether a collective has failed, and its error has not been taken.
bool has_failed(int device);
std::exception_ptr take_error(int device);

/// Raises if a collective that was abandoned still holds up the device.
void check_is_not_stranded(int device);

}  // namespace lazuli::run::collectives
