#pragma once

#include <string>

namespace lazuli::record {

/// Whether this thread is running a node of autograd's graph.
bool in_backward();

/// `file:line` of the user's code that called the op now being recorded; null if unknown. An op of
/// the backward pass has the line of its forward op, if that one was asked for its own.
const std::string* source_line();

}  // namespace lazuli::record
