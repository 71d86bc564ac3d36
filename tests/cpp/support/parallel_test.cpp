#include "support/parallel.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <set>
#include <stdexcept>
#include <thread>
#include <vector>

extern "C" int omp_get_max_threads();

namespace lazuli {
namespace {

/// On a thread of its own, as the executor is.
template <class Body>
void with_team(int size, Body body) {
  std::jthread([&] {
    set_thread_count(size);
    retain_workers();
    body();
    release_workers();
  }).join();
}

TEST_CASE("each task runs once, and sees what the round before it wrote") {
  for (const int size : {1, 2, 3, 8}) {
    with_team(size, [] {
      std::vector<int> before(97), after(97);
      for (int round = 1; round <= 600; ++round) {
        run_in_parallel(97, [&](int64_t i) { after[i] = before[(i + round) % 97] + 1; });
        std::swap(before, after);
        if (round % 50 == 0) rest_workers();
        if (round % 170 == 0) release_workers();
      }
      CHECK(std::ranges::count(before, 600) == 97);
    });
  }
}

TEST_CASE("of 64 threads, only as many are woken as there are tasks") {
  with_team(64, [] {
    std::vector<std::thread::id> runners(300);
    for (size_t first = 0; first < runners.size(); first += 3) {
      run_in_parallel(3, [&](int64_t i) {
        std::this_thread::sleep_for(std::chrono::microseconds(200));
        runners[first + i] = std::this_thread::get_id();
      });
    }
    const size_t threads = std::set(runners.begin(), runners.end()).size();
    CHECK(threads > 1);
    CHECK(threads <= 3);
  });
}

TEST_CASE("an exception is raised once all tasks have ended, and the team goes on") {
  with_team(4, [] {
    std::vector<int> runs(50);
    const auto task = [&](int64_t i) {
      if (++runs[i] == 1 && i % 7 == 3) throw std::out_of_range("task");
    };
    CHECK_THROWS_AS(run_in_parallel(50, task), std::out_of_range);
    run_in_parallel(50, task);
    CHECK(std::ranges::count(runs, 2) == 50);
  });
}

TEST_CASE("a task that divides its work again does all of it itself") {
  with_team(3, [] {
    std::vector<int> runs(60);
    run_in_parallel(
        6, [&](int64_t i) { run_in_parallel(10, [&](int64_t j) { ++runs[10 * i + j]; }); });
    CHECK(std::ranges::count(runs, 1) == 60);
  });
}

TEST_CASE("a library sees one thread while the team stands, and all of them afterwards") {
  with_team(4, [] {
    std::vector<int> seen(64);
    run_in_parallel(64, [&](int64_t i) { seen[i] = omp_get_max_threads(); });
    CHECK(std::ranges::count(seen, 1) == 64);
    CHECK(omp_get_max_threads() == 1);
    CHECK(thread_count() == 4);
    release_workers();
    CHECK(omp_get_max_threads() == 4);
  });
}

TEST_CASE("the team outlasts a smaller count, which a library then gets") {
  with_team(4, [] {
    run_in_parallel(4, [](int64_t) {});
    set_thread_count(2);
    std::vector<std::thread::id> ids(4096);
    run_in_parallel(4096, [&](int64_t i) { ids[i] = std::this_thread::get_id(); });
    CHECK(std::set(ids.begin(), ids.end()).size() <= 2);
    CHECK(omp_get_max_threads() == 1);
    release_workers();
    CHECK(omp_get_max_threads() == 2);
  });
}

}  // namespace
}  // namespace lazuli
