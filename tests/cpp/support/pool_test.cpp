#include "support/pool.h"

#include <doctest/doctest.h>

#include <atomic>
#include <cstring>
#include <deque>
#include <random>
#include <span>
#include <thread>

namespace lazuli {
namespace {

TEST_CASE("blocks that threads hold at once are aligned, and never overlap") {
  const int64_t used = pool::use().used;
  std::atomic<int> faults = 0;
  const auto work = [&](unsigned char mark) {
    std::mt19937 dice(mark);
    std::deque<std::span<unsigned char>> held;
    for (int i = 0; i < 1000 || !held.empty(); ++i) {
      if (i < 1000) {
        const size_t bytes = 1 + dice() % (size_t{1} << (dice() % 18));
        held.emplace_back(static_cast<unsigned char*>(pool::take(bytes)), bytes);
        std::memset(held.back().data(), mark, bytes);
      }
      if (i % 5 == 0) pool::age();
      if (i < 20) continue;
      const std::span<unsigned char> block = held.front();
      held.pop_front();
      faults += reinterpret_cast<uintptr_t>(block.data()) % 64 != 0 || block.front() != mark ||
                block.back() != mark || !pool::give_back(block.data());
    }
  };
  {
    const std::jthread a(work, 1), b(work, 2), c(work, 3);
  }
  CHECK(faults == 0);
  CHECK(pool::use().used == used);
}

TEST_CASE("a block that was given back serves the next request of its size") {
  for (const size_t bytes : {100, 1 << 20}) {
    void* first = pool::take(bytes);
    pool::give_back(first);
    void* second = pool::take(bytes);
    CHECK(second == first);
    pool::give_back(second);
  }
}

TEST_CASE("memory from elsewhere is not taken back") {
  int own = 0;
  CHECK_FALSE(pool::give_back(&own));
}

}  // namespace
}  // namespace lazuli
