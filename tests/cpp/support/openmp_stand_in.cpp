// As much of OpenMP as the team uses, over threads whose synchronization ThreadSanitizer can see.
// It sees none of libgomp's.

#if defined(__SANITIZE_THREAD__)
#include <thread>
#include <vector>

namespace {

struct Region {
  int number = 0;
  int max_threads = 1;
  bool is_parallel = false;
  std::vector<std::jthread> workers;
};

thread_local std::vector<Region> regions(1);

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

void GOMP_parallel_start(void (*body)(void*), void* data, unsigned wanted) {
  const int max_threads = regions.back().max_threads;
  const int size = wanted == 0 ? max_threads : static_cast<int>(wanted);
  Region region{0, max_threads, size > 1 || regions.back().is_parallel};
  for (int number = 1; number < size; ++number) {
    region.workers.emplace_back([=] {
      regions.push_back({number, max_threads, true});
      body(data);
    });
  }
  regions.push_back(std::move(region));
}
void GOMP_parallel_end() { regions.pop_back(); }
int omp_get_max_threads() { return regions.back().max_threads; }
void omp_set_num_threads(int count) { regions.back().max_threads = count; }
int omp_get_thread_num() { return regions.back().number; }
int omp_in_parallel() { return static_cast<int>(regions.back().is_parallel); }
}
#pragma GCC visibility pop
#endif
