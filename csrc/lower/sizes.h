#pragma once

#include <optional>
#include <vector>

#include "graph/call.h"

/// Size rules. Each takes amounts off the sizes of a call's operands, in such a way that eager
/// accepts the small call only if it accepts the large one. A probe of the small call then gives
/// the rest: errors, dtypes and the order in memory. A rule may decline, and the caller does so if
/// a size has fallen below 2.
namespace lazuli::lower {

/// For each result, what each of its dimensions has lost. What is left out has lost nothing.
using Growth = std::vector<Shape>;

std::optional<Growth> shrink_cat(Call& call);
std::optional<Growth> shrink_stack(Call& call);
std::optional<Growth> shrink_repeat(Call& call);
/// These also take the gradients.
std::optional<Growth> shrink_padding(Call& call);
std::optional<Growth> shrink_convolution(Call& call);
std::optional<Growth> shrink_pool2d(Call& call);
std::optional<Growth> shrink_pool3d(Call& call);
std::optional<Growth> shrink_group_norm(Call& call);
/// It leaves the transformed dimensions as they are.
std::optional<Growth> shrink_fft(Call& call);

}  // namespace lazuli::lower
