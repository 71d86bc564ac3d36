#include "run/collectives/meeting.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <ranges>
#include <set>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "compile/compiler.h"
#include "run/host/aten_call.h"
#include "run/host/memory.h"
#include "support/error.h"
#include "support/hash.h"

namespace lazuli::run::collectives {
namespace {

using Kind = Collective::Kind;
using Tensors = std::vector<at::Tensor>;

constexpr std::string_view kAt = ", called at ";

at::Tensor bytes_at(const void* data, size_t count) {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): a tensor cannot be constant.
  return at::from_blob(const_cast<void*>(data), {static_cast<int64_t>(count)}, at::kByte);
}

at::Tensor bytes_of(const at::Tensor& flat) { return bytes_at(flat.data_ptr(), flat.nbytes()); }

c10d::ReduceOp reduce_op(Kind kind, bool on_bools) {
  using Op = c10d::ReduceOp;
  switch (kind) {
    case Kind::kSum:
      return on_bools ? Op::MAX : Op::SUM;
    case Kind::kProduct:
      return Op::PRODUCT;
    case Kind::kMin:
      return Op::MIN;
    case Kind::kMax:
      return Op::MAX;
    case Kind::kAnd:
      return Op::BAND;
    case Kind::kOr:
      return Op::BOR;
    default:
      return Op::BXOR;
  }
}

/// `data` in a dtype that Gloo can reduce.
at::Tensor reducible(const at::Tensor& data) {
  if (data.is_complex()) return at::view_as_real(data);
  if (data.scalar_type() == at::kBool) return data.view(at::kByte);
  return data.scalar_type() == at::kShort ? data.to(at::kInt) : data;
}

std::string list_ranks(const std::vector<int>& ranks) {
  std::string text;
  for (const int rank : ranks) text += concat(text.empty() ? "" : ", ", "rank ", rank);
  return text;
}

}  // namespace

std::string signature(const Collective& collective) {
  std::string text = collective.name;
  if (collective.kind == Kind::kAllToAll) return text;
  const auto type = static_cast<at::ScalarType>(collective.inputs[0].dtype);
  text += " of " + std::string(c10::getDtypeNames(type).first);
  for (const Layout& input : collective.inputs) {
    text += &input == collective.inputs.data() ? "[" : ", [";
    for (int64_t d = 0; d < input.rank(); ++d) {
      text += (d > 0 ? ", " : "") + std::to_string(input.sizes[d]);
    }
    text += ']';
  }
  return text;
}

std::string describe(const Collective& collective) {
  const std::string* line = collective.source_line;
  return line == nullptr ? signature(collective) : concat(signature(collective), kAt, *line);
}

at::Tensor flat_tensor(int64_t count, at::ScalarType type) {
  const Layout layout{.dtype = static_cast<DType>(type),
                      .item_size = static_cast<int64_t>(c10::elementSize(type)),
                      .sizes = {count},
                      .strides = {1}};
  return host_tensor(allocate(layout.bytes()), layout);
}

/// Sends each other member its tensor, and fills in the one from it. Gives the last that was late.
std::optional<int> Meeting::swap(const Tensors& sent, const Tensors& received) const {
  constexpr std::chrono::microseconds kLate(500);
  std::vector<std::pair<int, c10::intrusive_ptr<c10d::Work>>> receipts;
  std::vector<c10::intrusive_ptr<c10d::Work>> deliveries;
  for (size_t i = 0; i < group_.ranks.size(); ++i) {
    if (i == group_.self) continue;
    const int address = group_.addresses[i];
    if (Tensors one{received[i]}; received[i].numel() > 0) {
      receipts.emplace_back(group_.ranks[i], group_.backend->recv(one, address, group_.tag));
    }
    if (Tensors one{sent[i]}; sent[i].numel() > 0) {
      deliveries.push_back(group_.backend->send(one, address, group_.tag));
    }
  }
  std::optional<int> last;
  for (const auto& [rank, receipt] : receipts) {
    const auto start = std::chrono::steady_clock::now();
    receipt->wait();
    if (std::chrono::steady_clock::now() - start > kLate) last = rank;
  }
  for (const auto& delivery : deliveries) delivery->wait();
  return last;
}

std::optional<int> Meeting::convene(const std::string& excuse) {
  Hash hash;
  hash.add(signature(collective_));
  const std::string story = describe(collective_) + (excuse.empty() ? "" : ", but " + excuse);
  const size_t size = group_.ranks.size();
  std::vector<Greeting> own(
      size, {hash.low(), static_cast<int64_t>(!excuse.empty()), std::ssize(story), 0,
             compile::client()->device_id(collective_.device)});
  greetings_ = own;
  Tensors sent;
  Tensors received;
  for (size_t i = 0; i < size; ++i) {
    if (collective_.kind == Kind::kAllToAll) own[i].piece_bytes = collective_.inputs[i].bytes();
    sent.push_back(bytes_at(&own[i], sizeof(Greeting)));
    received.push_back(bytes_at(&greetings_[i], sizeof(Greeting)));
  }
  greetings_[group_.self] = own[group_.self];
  const std::optional<int> last = swap(sent, received);

  const auto objects = [&](const Greeting& greeting) {
    return greeting.signature != hash.low() || greeting.has_excuse != 0;
  };
  if (std::ranges::any_of(greetings_, objects)) call_off(story);
  return last;
}

Shape Meeting::device_ids() const {
  Shape ids;
  for (const Greeting& greeting : greetings_) ids.push_back(greeting.device_id);
  return ids;
}

/// Every member has seen the same greetings, so all of them come here.
void Meeting::call_off(const std::string& story) const {
  std::vector<std::string> stories(greetings_.size());
  Tensors received;
  for (size_t i = 0; i < stories.size(); ++i) {
    stories[i] = i == group_.self ? story : std::string(greetings_[i].story_bytes, ' ');
    received.push_back(bytes_at(stories[i].data(), stories[i].size()));
  }
  swap(Tensors(stories.size(), received[group_.self]), received);

  std::map<std::string, std::vector<int>> tellers;
  std::set<std::string> lines;
  for (size_t i = 0; i < stories.size(); ++i) {
    tellers[stories[i]].push_back(group_.ranks[i]);
    lines.insert(stories[i].substr(std::min(stories[i].rfind(kAt), stories[i].size())));
  }
  const bool is_excused = std::ranges::any_of(greetings_, &Greeting::has_excuse);
  std::string message = is_excused ? "A collective was called off, because a replica has failed:"
                                   : "The replicas disagree on a collective:";
  for (const auto& [told, ranks] : tellers)
    message += concat("\n  ", list_ranks(ranks), ": ", told);
  if (!is_excused && lines.size() > 1) {
    message +=
        "\nAll must make the same collectives in the same order. If one has left a loop before "
        "the others, the data is uneven: it ran out of batches. Give each the same number.";
  }
  throw CalledOff(message);
}

at::Tensor Meeting::exchange(const at::Tensor& data) const {
  if (collective_.kind == Kind::kAllToAll) return all_to_all(data);
  if (data.numel() == 0) return data;
  if (collective_.kind == Kind::kGather) return gather(data);
  if (collective_.kind == Kind::kBroadcast) return broadcast(data);
  at::Tensor result = collective_.kind == Kind::kSumScatter ? sum_scatter(data) : reduce(data);
  if (collective_.scale == 1) return result;
  if (result.is_floating_point() || result.is_complex()) return result.mul_(collective_.scale);
  return result.copy_(result.to(at::kDouble).mul_(collective_.scale));
}

/// Gloo's algorithms send the fewest bytes, but take several rounds. Direct messages take one.
bool Meeting::is_small(const at::Tensor& data) const {
  constexpr size_t kFewBytes = size_t{512} << 10;
  return data.nbytes() * (group_.ranks.size() - 1) <= kFewBytes;
}

at::Tensor Meeting::reduce(const at::Tensor& data) const {
  if (collective_.kind == Kind::kSum && is_small(data)) {
    const Tensors terms = gather(data).split(data.numel());
    data.copy_(terms[0]);  // Every member adds in the same order, and so gets the same bits.
    for (const at::Tensor& term : terms | std::views::drop(1)) data.add_(term);
    return data;
  }
  Tensors values{reducible(data)};
  c10d::AllreduceOptions options;
  options.reduceOp = reduce_op(collective_.kind, data.scalar_type() == at::kBool);
  group_.backend->allreduce(values, options)->wait();
  return values[0].is_alias_of(data) ? data : data.copy_(values[0]);
}

at::Tensor Meeting::sum_scatter(const at::Tensor& data) const {
  const auto size = std::ssize(group_.ranks);
  Tensors terms = flat_tensor(data.numel(), data.scalar_type()).chunk(size);
  Tensors received;
  for (const at::Tensor& term : terms) received.push_back(bytes_of(term));
  swap(bytes_of(data).chunk(size), received);
  terms[group_.self] = data.chunk(size)[group_.self];
  at::Tensor total = flat_tensor(terms[0].numel(), data.scalar_type()).copy_(terms[0]);
  for (const at::Tensor& term : terms | std::views::drop(1)) total.add_(term);
  return total;
}

at::Tensor Meeting::broadcast(const at::Tensor& data) const {
  Tensors bytes{bytes_of(data)};
  if (!is_small(data)) {
    group_.backend->broadcast(bytes, {.rootRank = collective_.root})->wait();
    return data;
  }
  const at::Tensor nothing = bytes_at(nullptr, 0);
  Tensors received(group_.ranks.size(), nothing);
  received[collective_.root] = bytes[0];
  const bool is_root = std::cmp_equal(group_.self, collective_.root);
  swap(Tensors(received.size(), is_root ? bytes[0] : nothing), received);
  return data;
}

at::Tensor Meeting::gather(const at::Tensor& data) const {
  const auto size = std::ssize(group_.ranks);
  at::Tensor all = flat_tensor(size * data.numel(), data.scalar_type());
  const Tensors pieces = bytes_of(all).chunk(size);
  pieces[group_.self].copy_(bytes_of(data));
  swap(Tensors(size, pieces[group_.self]), pieces);
  return all;
}

at::Tensor Meeting::all_to_all(const at::Tensor& data) const {
  // What a member sends is taken even if it is not what was expected, to stay in step.
  std::vector<int64_t> sent_bytes;
  std::vector<int64_t> received_bytes;
  int64_t total = 0;
  for (size_t i = 0; i < greetings_.size(); ++i) {
    sent_bytes.push_back(collective_.inputs[i].bytes());
    total += received_bytes.emplace_back(greetings_[i].piece_bytes);
  }
  const at::Tensor all = flat_tensor(total, at::kByte);
  const Tensors sent = bytes_of(data).split_with_sizes(sent_bytes);
  const Tensors received = all.split_with_sizes(received_bytes);
  received[group_.self].copy_(sent[group_.self]);
  swap(sent, received);
  for (size_t i = 0; i < greetings_.size(); ++i) {
    if (received_bytes[i] == collective_.outputs[i].bytes()) continue;
    throw CalledOff(concat("The replicas disagree on ", describe(collective_), ": rank ",
                           group_.ranks[i], " sent ", received_bytes[i], " bytes, but rank ",
                           group_.ranks[group_.self], " expected ", collective_.outputs[i].bytes(),
                           "."));
  }
  return all.view(data.scalar_type());
}

}  // namespace lazuli::run::collectives
