#include "ir/sharding.h"

#include <map>

#include "ir/dims.h"

namespace lazuli::ir {
namespace {

std::string joined(const Shape& numbers) {
  std::string text;
  for (const int64_t number : numbers) text += (text.empty() ? "" : ",") + std::to_string(number);
  return text;
}

/// The partitioner may cut the `open` dimensions as it likes.
Tensor annotate(const Tensor& x, const Sharding& sharding, const Shape& open = {}) {
  Attributes attributes{{"call_target_name", "Sharding"},
                        {"mhlo.sharding", sharding_text(sharding)}};
  if (!open.empty())
    attributes.push_back({"backend_config", "unspecified_dims=[" + joined(open) + ']'});
  return x.builder().emit("stablehlo.custom_call", {x}, {x.type()}, attributes)[0];
}

/// `sharding`, with replicas in place of the cuts that leave a tile empty.
Sharding without_empty_tiles(const Shape& shape, const Sharding& sharding) {
  const auto& [tiles, devices] = sharding;
  Sharding result{.tiles = tiles};
  for (size_t d = 0; d < tiles.size(); ++d) {
    if ((shape[d] + tiles[d] - 1) / tiles[d] * (tiles[d] - 1) >= shape[d]) result.tiles[d] = 1;
  }
  if (result.tiles == tiles) return sharding;
  if (element_count(result.tiles) == 1) return {};
  std::multimap<Shape, int64_t> by_tile;
  for (int64_t i = 0; i < std::ssize(devices); ++i) {
    Shape place(tiles.size());
    int64_t rest = i / sharding.copies();
    for (size_t d = tiles.size(); d-- > 0; rest /= tiles[d]) place[d] = rest % result.tiles[d];
    by_tile.emplace(place, devices[i]);
  }
  for (const auto& [place, device] : by_tile) result.devices.push_back(device);
  return result;
}

}  // namespace

std::string sharding_text(const Sharding& sharding) {
  if (sharding.is_replicated()) return "{replicated}";
  Shape tiles = sharding.tiles;
  const int64_t copies = sharding.copies();
  if (copies > 1) tiles.push_back(copies);
  return "{devices=[" + joined(tiles) + "]" + joined(sharding.devices) +
         (copies > 1 ? " last_tile_dim_replicate}" : "}");
}

Tensor constrain(const Tensor& x, const Sharding& sharding) {
  return annotate(x, without_empty_tiles(x.shape(), sharding));
}

Tensor insulate(const Tensor& x, const Sharding& outside, const Sharding& inside) {
  return without_empty_tiles(x.shape(), inside) == outside ? x : constrain(x, inside);
}

Tensor keep_whole(const Tensor& x, const Shape& dims) {
  if (!x.builder().is_partitioned() || dims.empty() || x.numel() == 0) return x;
  return annotate(x, {}, other_dims(x.rank(), dims));
}

Tensor permute_shards(const Tensor& x, const Shape& sources) {
  Sharding own{Shape(x.rank(), 1), consecutive(0, x.size(0))};
  own.tiles[0] = x.size(0);
  Sharding moved = own;
  for (int64_t row = 0; row < x.size(0); ++row) moved.devices[sources[row]] = row;
  Type shard = x.type();
  shard.shape[0] = 1;
  const auto relabel = [](const Tensor& from, const char* target, const Type& type,
                          const std::string& sharding) {
    const Attributes attributes{{"call_target_name", target}, {"mhlo.sharding", sharding}};
    return from.builder().emit("stablehlo.custom_call", {from}, {type}, attributes)[0];
  };
  // The rows go to their receivers, which then call what they hold their own.
  const Tensor received =
      relabel(annotate(annotate(x, own), moved), "SPMDFullToShardShape", shard, "{manual}");
  return relabel(relabel(received, "Sharding", shard, "{manual}"), "SPMDShardToFullShape", x.type(),
                 sharding_text(own));
}

}  // namespace lazuli::ir
