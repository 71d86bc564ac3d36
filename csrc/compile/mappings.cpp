#include "compile/mappings.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <fstream>
#include <iterator>

namespace lazuli::compile {
namespace {

std::atomic<bool> shortage = false;

}  // namespace

bool check_mappings() {
  int64_t limit = 0;
  if (!(std::ifstream("/proc/sys/vm/max_map_count") >> limit)) return false;
  std::ifstream maps("/proc/self/maps");
  const int64_t count = std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
  const bool is_short = count > limit / 3 * 2;
  if (is_short) shortage = true;
  return is_short;
}

bool take_mapping_shortage() { return shortage.exchange(false); }

}  // namespace lazuli::compile
