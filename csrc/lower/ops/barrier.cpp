#include "lower/op.h"

namespace lazuli::lower {
namespace {

LOWER(opaque_copy, kMiniature | kComplex) { return ir::barrier(op.tensor("self")); }

}  // namespace
}  // namespace lazuli::lower
