#include "lower/registry.h"

#include <map>

namespace lazuli::lower {
namespace {

std::map<std::string, Definition, std::less<>>& definitions() {
  static std::map<std::string, Definition, std::less<>> table;
  return table;
}

}  // namespace

Registration::Registration(std::string_view family, const Definition& definition) {
  definitions().emplace(family, definition);
}

const Definition& definition_of(std::string_view family) {
  static constexpr Definition kUnknown;
  const auto found = definitions().find(family);
  return found == definitions().end() ? kUnknown : found->second;
}

std::vector<std::string> lowered_names() {
  std::vector<std::string> names;
  for (const auto& [name, definition] : definitions()) {
    if (definition.lowering != nullptr) names.push_back(name);
  }
  return names;
}

}  // namespace lazuli::lower
