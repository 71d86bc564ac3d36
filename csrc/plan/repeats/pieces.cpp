// Where a region repeats itself, and where in each repeat a cut costs least.

#include <algorithm>

#include "lower/registry.h"
#include "plan/repeats/repeats.h"

namespace lazuli::plan {
namespace {

// Rough figures of a current GPU, in seconds.
constexpr double kBytesPerSecond = 3e12, kMultiplyAddsPerSecond = 2e14;
constexpr double kNodeTime = 1e-6;  ///< its share of a kernel's start
/// The host's time for a launch. A piece must keep the device busy until the next is queued.
constexpr double kLaunchTime = 100e-6;
/// The share of a piece's time that it may spend on storing and loading what a cut has left
/// unfused.
constexpr double kToleratedLoss = 0.02;

/// A program takes as long to compile as some tens of nodes do, so shorter pieces gain little.
constexpr NodeId kShortest = 8, kLongest = 4096;
constexpr NodeId kFewestRepeats = 3, kLeastNodesSaved = 128;

/// From `begin` to `end`, each node is like the one that comes `period` later.
struct Repeat {
  NodeId begin = 0, end = 0, period = 1;

  NodeId count() const { return (end - begin) / period; }
  NodeId saving() const { return (count() - 1) * period; }
  bool is_worth_cutting() const {
    return count() >= kFewestRepeats && saving() >= kLeastNodesSaved;
  }
};

/// Each as long as it can be, and with every multiple of its period too.
std::vector<Repeat> find_repeats(std::span<const Hash> keys, NodeId begin, NodeId end) {
  std::vector<Repeat> repeats;
  const NodeId longest = std::min(kLongest, (end - begin) / kFewestRepeats);
  for (NodeId period = kShortest; period <= longest; ++period) {
    const auto recurs = [&](NodeId id) {
      return id >= begin && id + period < end && keys[id] == keys[id + period];
    };
    // Any repeat has a node at one of these places.
    for (NodeId id = begin; id < end; id += period) {
      if (!recurs(id)) continue;
      NodeId first = id;
      while (recurs(first - 1)) --first;
      while (recurs(id)) ++id;
      const Repeat repeat{first, id + period, period};
      if (repeat.is_worth_cutting()) repeats.push_back(repeat);
    }
  }
  return repeats;
}

/// The least that the device takes: what is fused moves no bytes but those of the graph's inputs.
double time_of_period(const Graph& graph, const Repeat& repeat) {
  double time = 0;
  for (const Node& node : std::span(graph.nodes).subspan(repeat.begin, repeat.period)) {
    const Call& call = *node.call;
    int64_t bytes = 0;
    for (size_t i = 0; i < call.operands.size(); ++i) {
      const ValueId value = graph.uses_of(node)[i].value;
      if (value != kNone && (!is_fusible(node) || graph.values[value].producer == kNone))
        bytes += std::min(call.operands[i].bytes(), graph.values[value].bytes);
    }
    const lower::Definition& definition = lower::definition_of(*call.op);
    if (definition.bytes_moved != nullptr) bytes = definition.bytes_moved(call);
    time += kNodeTime + static_cast<double>(bytes) / kBytesPerSecond;
    if (is_product(node)) time += definition.multiply_adds(call) / kMultiplyAddsPerSecond;
  }
  return time;
}

/// What crosses a cut into the next period, in bytes.
struct Crossing {
  int64_t all = 0;
  int64_t unfused = 0;  ///< has met no product since it was computed, so need not have been stored

  int64_t weight() const { return all + 2 * unfused; }
};

/// For a cut before each node of the second period.
std::vector<Crossing> crossings_of(const Graph& graph, const Repeat& repeat) {
  const NodeId begin = repeat.begin, period = repeat.period;
  std::vector<std::pair<ValueId, NodeId>> reads;  // of recent values, and the last reader first
  for (NodeId id = begin + period; id < begin + 3 * period; ++id) {
    graph.for_each_read(graph.nodes[id], [&](ValueId value) {
      const NodeId producer = graph.values[value].producer;
      if (producer >= id - period && producer < begin + 2 * period) reads.emplace_back(value, id);
    });
  }
  std::ranges::sort(reads, std::greater());
  reads.erase(std::ranges::unique(reads, {}, &std::pair<ValueId, NodeId>::first).begin(),
              reads.end());

  std::vector<NodeId> products;
  for (NodeId id = begin; id < begin + 2 * period; ++id) {
    if (is_product(graph.nodes[id])) products.push_back(id);
  }
  products.push_back(repeat.end);

  std::vector<Crossing> crossings(period);
  for (const auto& [value, reader] : reads) {
    const NodeId producer = graph.values[value].producer;
    const NodeId product = *std::ranges::lower_bound(products, producer);
    const NodeId last = std::min(reader, begin + 2 * period - 1);
    for (NodeId cut = std::max(producer + 1, begin + period); cut <= last; ++cut) {
      Crossing& crossing = crossings[cut - begin - period];
      crossing.all += graph.values[value].bytes;
      if (cut <= product) crossing.unfused += graph.values[value].bytes;
    }
  }
  return crossings;
}

/// XLA chooses the layouts of a convolution's images, and would transpose those that cross a cut.
bool convolves(const Node& node) { return node.call->op->family.starts_with("convolution"); }

/// The same repeat from its best cut on, if cutting it there costs next to nothing.
std::optional<Repeat> aligned(const Graph& graph, Repeat repeat) {
  const double time = time_of_period(graph, repeat);
  if (time < kLaunchTime ||
      std::ranges::any_of(std::span(graph.nodes).subspan(repeat.begin, repeat.period), convolves))
    return std::nullopt;
  const std::vector<Crossing> crossings = crossings_of(graph, repeat);
  const auto best = std::ranges::min_element(crossings, {}, &Crossing::weight);
  repeat.begin += static_cast<NodeId>(best - crossings.begin());
  const double loss = 2 * static_cast<double>(best->unfused) / kBytesPerSecond;
  if (loss > kToleratedLoss * time || !repeat.is_worth_cutting()) return std::nullopt;
  return repeat;
}

std::optional<Repeat> best_repeat(const Graph& graph, std::span<const Hash> keys, NodeId begin,
                                  NodeId end) {
  std::vector<Repeat> repeats = find_repeats(keys, begin, end);
  std::ranges::stable_sort(repeats, std::greater(), &Repeat::saving);
  std::optional<Repeat> best;
  for (const Repeat& repeat : repeats) {
    if (best && repeat.saving() <= best->saving()) break;
    const std::optional<Repeat> other = aligned(graph, repeat);
    if (other && (!best || other->saving() > best->saving())) best = other;
  }
  return best;
}

}  // namespace

std::vector<NodeId> find_pieces(const Graph& graph, std::span<const Hash> keys, NodeId begin,
                                NodeId end) {
  if (begin == end) return {};
  const std::optional<Repeat> repeat = best_repeat(graph, keys, begin, end);
  if (!repeat) return {begin};
  std::vector<NodeId> pieces = find_pieces(graph, keys, begin, repeat->begin);
  // A period may have repeats of its own, as a micro-batch has layers.
  const std::vector<NodeId> inner =
      find_pieces(graph, keys, repeat->begin, repeat->begin + repeat->period);
  for (NodeId i = 0; i < repeat->count(); ++i) {
    for (const NodeId first : inner) pieces.push_back(first + i * repeat->period);
  }
  const NodeId rest = repeat->begin + repeat->count() * repeat->period;
  std::ranges::copy(find_pieces(graph, keys, rest, end), std::back_inserter(pieces));
  return pieces;
}

}  // namespace lazuli::plan
