#include "lower/registry.h"

#include <map>

namespace lazuli::lower {
namespace {

std::map<std::string, Lowering, std::less<>>& lowerings() {
  static std::map<std::string, Lowering, std::less<>> table;
  return table;
}

}  // namespace

Registration::Registration(std::string_view name, Results (*function)(Op&), unsigned traits) {
  lowerings().emplace(name, Lowering{function, traits});
}

const Lowering* find_lowering(std::string_view op_name) {
  const auto found = lowerings().find(op_name);
  return found == lowerings().end() ? nullptr : &found->second;
}

std::vector<std::string> lowered_names() {
  std::vector<std::string> names;
  for (const auto& [name, lowering] : lowerings()) names.push_back(name);
  return names;
}

}  // namespace lazuli::lower
