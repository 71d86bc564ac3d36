// Copies within the device. The change of dtype and layout is applied to every result anyway.

#include "lower/op.h"

namespace lazuli::lower {
namespace {

LOWER(clone, kPointwise | kComplex) { return op.tensor("self"); }
LOWER(copy, kFillsSelf | kPointwise | kComplex) { return op.tensor("src"); }

}  // namespace
}  // namespace lazuli::lower
