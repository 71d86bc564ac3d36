#include "pjrt/shardings.h"

#include "pjrt/protobuf.h"
#include "support/error.h"

namespace lazuli::pjrt {
namespace {

using protobuf::read_bytes;
using protobuf::read_integer;
using protobuf::read_integers;

// Field numbers, from xla/service/hlo.proto and xla/xla_data.proto.
constexpr int kOutputSharding = 12;
constexpr int kType = 1, kTiles = 3, kDevices = 4, kElements = 5, kLastTileReplicates = 6,
              kSubgroups = 8, kIotaShape = 9, kIotaOrder = 10;
enum Kind : uint8_t { kReplicated = 0, kTuple = 2, kTiled = 3 };

Sharding read_sharding(std::string_view message) {
  const int64_t kind = read_integer(message, kType);
  if (kind == kReplicated) return {};
  const Shape subgroups = read_integers(message, kSubgroups);
  if (kind != kTiled || (!subgroups.empty() && subgroups != Shape{kReplicated})) {
    fail("XLA's partitioner chose a kind of sharding that is not supported.");
  }
  Sharding sharding{read_integers(message, kTiles), read_integers(message, kDevices)};
  if (read_integer(message, kLastTileReplicates) != 0 || !subgroups.empty()) {
    sharding.tiles.pop_back();
  }
  if (sharding.devices.empty()) {
    sharding.devices =
        transposed_iota(read_integers(message, kIotaShape), read_integers(message, kIotaOrder));
  }
  return sharding;
}

}  // namespace

std::vector<Sharding> read_result_shardings(std::string_view program, size_t count) {
  std::vector<std::string_view> messages = read_bytes(program, kOutputSharding);
  if (messages.empty()) return std::vector<Sharding>(count);
  if (read_integer(messages[0], kType) == kTuple) messages = read_bytes(messages[0], kElements);
  std::vector<Sharding> shardings;
  shardings.reserve(count);
  // One sharding may stand for all results.
  for (size_t i = 0; i < count; ++i) {
    shardings.push_back(read_sharding(messages.at(messages.size() == 1 ? 0 : i)));
  }
  return shardings;
}

}  // namespace lazuli::pjrt
