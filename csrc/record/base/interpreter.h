#pragma once

#include <chrono>
#include <functional>
#include <string>

#include "pjrt/plugin.h"

/// What the recorder needs from Python; `python/interpreter.cpp` provides it. All of these may take
/// the GIL, so none may be called under a lock.
namespace lazuli::record::interpreter {

/// `file:line` of the user's innermost frame, and then ` (in file:line)` if that has called an
/// installed library other than torch. Null if there is neither.
const std::string* current_line();

/// Calls `is_done`, which may block for as long as it is told, until it says yes. Other Python
/// threads run meanwhile, and Ctrl-C raises.
void wait_until(const std::function<bool(std::chrono::milliseconds)>& is_done);

/// Calls `work`, which may block, without the GIL.
void let_python_run(const std::function<void()>& work);

/// A dry run has gone through a job. That may end the process.
void note_dry_job();
/// Ends the process, since the script does this.
[[noreturn]] void end_dry_run(const char* deed);

pjrt::Plugin find_plugin();
void warn(const std::string& message);

}  // namespace lazuli::record::interpreter
