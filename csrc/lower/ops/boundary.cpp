#include "ir/reduction.h"
#include "ir/reshaping.h"
#include "lower/op.h"

namespace lazuli::lower {
namespace {

// An export shows the mark, on a transpose that moves nothing. `export/composites.py` reads it.
LOWER(boundary, kMiniature | kComplex) {
  Tensor x = op.tensor("self");
  if (op.builder().platform || op.builder().is_for_loop) return x;
  return ir::emit_shaped("stablehlo.transpose", {x}, x.shape(),
                         {{"permutation", ir::all_dims(x)},
                          {"lazuli.mark", op.text("mark")},
                          {"lazuli.instance", static_cast<int64_t>(op.constant("instance"))}});
}

}  // namespace
}  // namespace lazuli::lower
