#include "ir/location.h"

#include <string_view>

namespace lazuli::ir {
namespace {

thread_local std::string current;

std::string string_literal(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  std::string out = "\"";
  for (const unsigned char c : text) {
    if (c >= ' ' && c <= '~' && c != '"' && c != '\\') {
      out += static_cast<char>(c);
    } else {
      out += {'\\', kDigits[c / 16], kDigits[c % 16]};
    }
  }
  return out + '"';
}

}  // namespace

Location::Location(const std::string& op, const std::string* line) {
  current = " loc(" + string_literal(line != nullptr ? op + " at " + *line : op) + ')';
}

Location::~Location() { current.clear(); }

const std::string& Location::suffix() { return current; }

}  // namespace lazuli::ir
