#pragma once

#include <cstdint>
#include <string>

namespace lazuli::record {

/// Whether this thread is running a node of autograd's graph.
bool in_backward();
/// Autograd numbers its nodes: the one that is running, and the next to be made.
uint64_t running_sequence_number();
uint64_t next_sequence_number();

/// `file:line` of the user's code that called the op now being recorded; null if unknown. An op of
/// the backward pass has the line of its forward op, if that one was asked for its own.
/// A remark may follow the number: the line of a library, or the backward function.
const std::string* source_line();

}  // namespace lazuli::record
