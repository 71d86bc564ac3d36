#include "compile/snapshot.h"

#include <cstdlib>
#include <fstream>

#include "support/error.h"

namespace lazuli::compile {

void add_to_snapshot(const char* extension, const std::function<std::string()>& text) {
  static const char* const folder = std::getenv("LAZULI_TEST_SNAPSHOT");
  if (folder == nullptr) return;
  const std::string contents = text();
  const std::string path =
      concat(folder, '/', std::hex, std::hash<std::string>()(contents), '.', extension);
  if (!(std::ofstream(path) << contents)) fail("Cannot write ", path, ".");
}

}  // namespace lazuli::compile
