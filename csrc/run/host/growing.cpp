#include "run/host/growing.h"

#include <algorithm>

#include "run/host/memory.h"
#include "support/metrics.h"

namespace lazuli::run {

bool Growing::suits(const Call& cat) {
  constexpr int64_t kWorthRoom = 32 << 10;  // bytes
  const Layout &old = cat.operands[0], &more = cat.operands[1], &whole = cat.outputs[0].layout;
  return math_type(whole.dtype) == DType::kF32 && old.dtype == whole.dtype &&
         more.dtype == whole.dtype && old.bytes() >= kWorthRoom && more.numel() > 0 &&
         8 * more.numel() <= old.numel() && old.is_contiguous() && whole.is_contiguous();
}

c10::Storage Growing::append(const Call& cat, const c10::Storage& old, const void* more) {
  static metrics::Counter& in_place = metrics::counter("CachesGrownInPlace");
  const Layout& whole = cat.outputs[0].layout;
  const int64_t dim = (cat.find("dim")->value + whole.rank()) % whole.rank();
  const int64_t runs = element_count(std::span(whole.sizes).first(dim));
  const int64_t length = whole.numel() / runs, old_length = cat.operands[0].numel() / runs;

  const auto* earlier = held_as<Growing>(old);
  const bool has_runs = earlier != nullptr && earlier->room_->runs.dtype == whole.dtype &&
                        earlier->length_ == old_length;
  std::shared_ptr<Room> room = has_runs ? earlier->room_ : nullptr;
  int64_t expected = old_length;
  if (room && length <= room->runs.size(1) &&
      room->filled.compare_exchange_strong(expected, length)) {
    ++in_place;
  } else {
    const int64_t pitch =
        length + std::clamp(32 * (length - old_length), length / 8, length / 2) / 32 * 32;
    const Layout spread{whole.dtype, whole.item_size, {runs, pitch}, {pitch, 1}};
    room = std::shared_ptr<Room>(new Room{allocate(spread.bytes()), spread, length});
    const Layout to = Growing(room, old_length).filled();
    if (has_runs) {
      run_copy({earlier->filled(), to}, earlier->memory().data(), room->memory.mutable_data());
    } else {
      const Rearranged* other = rearranged_of(old);
      run_copy({to.contiguous(), to}, (other != nullptr ? other->plain() : old).data(),
               room->memory.mutable_data());
    }
  }

  auto grown = std::make_unique<Growing>(room, length);
  Layout place = whole.contiguous();
  place.sizes = cat.operands[1].sizes;
  run_copy({cat.operands[1], grown->find(place).value()}, more,
           static_cast<char*>(room->memory.mutable_data()) + old_length * whole.item_size);
  return hold(std::move(grown), whole.bytes());
}

c10::Storage Growing::select(int64_t count, std::span<const int64_t> parts) const {
  static metrics::Counter& reordered = metrics::counter("CachesReordered");
  const auto exists = [&](int64_t part) { return part >= 0 && part < count; };
  if (parts.empty() || !std::ranges::all_of(parts, exists) || room_->runs.size(0) % count != 0)
    return {};
  ++reordered;
  Layout part = filled(), runs = room_->runs;
  part.sizes[0] /= count;
  runs.sizes[0] = part.size(0) * std::ssize(parts);
  const std::shared_ptr<Room> room(new Room{allocate(runs.bytes()), runs, length_});
  const int64_t pitch = room_->runs.bytes() / count;
  for (int64_t i = 0; i < std::ssize(parts); ++i) {
    run_copy({part, part}, static_cast<const char*>(memory().data()) + parts[i] * pitch,
             static_cast<char*>(room->memory.mutable_data()) + i * pitch);
  }
  return hold(std::make_unique<Growing>(room, length_), part.bytes() * std::ssize(parts));
}

std::optional<Layout> Growing::find(Layout view) const {
  int64_t last = 0;  // within a run
  for (int64_t d = 0; d < view.rank(); ++d) {
    int64_t& stride = view.strides[d];
    if (stride % length_ == 0) {
      stride = stride / length_ * room_->runs.size(1);
    } else {
      last += (view.sizes[d] - 1) * stride;
    }
  }
  return view.dtype == room_->runs.dtype && last < length_ ? std::optional(view) : std::nullopt;
}

Layout Growing::filled() const {
  Layout runs = room_->runs;
  runs.sizes[1] = length_;
  return runs;
}

c10::Storage Growing::plain() const {
  static metrics::Counter& copied = metrics::counter("CachesCompacted");
  ++copied;
  const Layout runs = filled();
  c10::Storage copy = allocate(runs.bytes());
  run_copy({runs, runs.contiguous()}, memory().data(), copy.mutable_data());
  return copy;
}

}  // namespace lazuli::run
