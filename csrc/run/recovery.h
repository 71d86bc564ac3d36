#pragma once

#include <string>

#include "run/host/failure.h"
#include "run/host/job.h"

namespace lazuli::run {

class Frame;

/// Runs a job op by op, with the outcome that an exception has in eager mode. From a thread's
/// failure on (one of `failures`, or its first in this job, which is added), it writes no storage
/// that existed before, and what depends on the failure holds the error in place of memory. An
/// input whose memory is gone counts as having failed with `cause`.
void run_carefully(Job& job, Failures& failures, const std::exception_ptr& cause);

/// The same for the rest of the job's program, whose instructions before `first_instruction` have
/// run in `frame` and may have used up inputs.
void resume_carefully(Job& job, Frame& frame, size_t first_instruction, Failures& failures,
                      const std::exception_ptr& cause);

/// The exception being handled, of the same type, with the op and its line added to the message.
std::exception_ptr blame(const Operator& op, const std::string* source_line);

/// What a placeholder holds in place of data. An op passes it on to its outputs, and does not fail.
std::exception_ptr placeholder_error();

}  // namespace lazuli::run
