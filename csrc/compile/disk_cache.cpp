#include "compile/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <iomanip>
#include <random>
#include <system_error>
#include <vector>

#include "support/error.h"

namespace lazuli::compile {
namespace {

namespace fs = std::filesystem;

/// Entries and half-written entries end in this. No other file in the folder is ever touched.
constexpr const char* kExtension = ".lazuli";

/// An open file or folder. Checks are made on this and not on a path, which could be swapped.
class File {
 public:
  File(const File& folder, const fs::path& name, int flags)
      : path_(folder.path_ / name),
        descriptor_(openat(folder.descriptor_, name.c_str(),
                           flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, S_IRUSR | S_IWUSR)) {}
  explicit File(const fs::path& folder)
      : path_(folder), descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int descriptor() const { return descriptor_; }
  bool is_missing() const { return descriptor_ < 0 && open_error_ == ENOENT; }

  [[noreturn]] void fail_to(const char* action, int error) const {
    fail("cannot ", action, " ", path_, " (", std::generic_category().message(error), ")");
  }

  /// Raises unless it is open, and nobody else can have written it.
  struct stat check_private() const {
    if (descriptor_ < 0) fail_to("open", open_error_);
    struct stat status{};
    if (fstat(descriptor_, &status) != 0) fail_to("examine", errno);
    if (status.st_uid != geteuid()) fail(path_, " belongs to another user");
    if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
      fail("other users can write to ", path_, " (chmod go-w stops that)");
    }
    return status;
  }

  std::string read_all() const {
    const struct stat status = check_private();
    const auto size = static_cast<uintmax_t>(status.st_size);
    if (!S_ISREG(status.st_mode) || size > DiskCache::kCapacityBytes) fail(path_, " is damaged");
    std::string bytes(size, '\0');
    for (size_t done = 0; done < size;) {
      const ssize_t count = read(descriptor_, &bytes[done], size - done);
      if (count <= 0) fail_to("read", count < 0 ? errno : EIO);
      done += count;
    }
    return bytes;
  }

  /// Returns 0, or the error number.
  int write_all(std::string_view bytes) const {
    if (descriptor_ < 0) return open_error_;
    while (!bytes.empty()) {
      const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
      if (count < 0) return errno;
      bytes.remove_prefix(count);
    }
    return 0;
  }

 private:
  fs::path path_;
  int descriptor_;
  int open_error_ = errno;
};

std::string hex(const Hash& hash) {
  return concat(std::hex, std::setfill('0'), std::setw(16), hash.high(), std::setw(16), hash.low());
}

/// An entry's first line. Its checksum covers the key, so a renamed entry does not pass either.
std::string header(Hash key, std::string_view payload) {
  key.add(payload);
  return concat("lazuli executable 1 ", hex(key), "\n");
}

/// Like `fs::create_directories`, but whatever the umask, nobody else gets access.
void create_private_folders(const fs::path& folder) {
  fs::path prefix;
  for (const fs::path& part : folder) {
    prefix /= part;
    std::error_code ignored;
    if (!fs::exists(prefix, ignored) && mkdir(prefix.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
      const std::string reason = std::generic_category().message(errno);
      fail("cannot create ", prefix, " (", reason, ")");
    }
  }
}

/// Removes the entries that were used longest ago, until the rest fit. Other processes may be
/// doing the same, so a file that has vanished is no error.
void trim(const fs::path& folder, uintmax_t limit_bytes) {
  struct Entry {
    fs::file_time_type last_use;
    uintmax_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (const fs::directory_entry& file : fs::directory_iterator(folder, error)) {
    if (file.path().extension() != kExtension) continue;
    Entry entry{file.last_write_time(error), file.file_size(error), file.path()};
    if (!error) entries.push_back(std::move(entry));
  }
  std::ranges::sort(entries, std::greater(), &Entry::last_use);
  uintmax_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > limit_bytes) fs::remove(entry.path, error);
  }
}

}  // namespace

DiskCache::DiskCache(const fs::path& folder, bool read_only)
    : folder_(fs::absolute(folder)), read_only_(read_only) {}

std::optional<std::string> DiskCache::load(const Hash& key) const {
  const File folder(folder_);
  if (folder.is_missing()) return std::nullopt;
  folder.check_private();
  const std::string name = hex(key) + kExtension;
  const File file(folder, name, O_RDONLY);
  if (file.is_missing()) return std::nullopt;

  const std::string bytes = file.read_all();
  const size_t header_size = bytes.find('\n') + 1;
  std::string payload = bytes.substr(header_size);
  if (bytes.substr(0, header_size) != header(key, payload)) fail(folder_ / name, " is damaged");
  if (!read_only_) futimens(file.descriptor(), nullptr);  // Marks it as used.
  return payload;
}

void DiskCache::store(const Hash& key, std::string_view payload) {
  constexpr uintmax_t kAllowanceBytes = kCapacityBytes / 64;
  const std::string bytes = header(key, payload).append(payload);
  if (read_only_ || bytes.size() > kCapacityBytes / 2) return;

  create_private_folders(folder_);
  const File folder(folder_);
  folder.check_private();
  if (bytes.size() > allowance_bytes_) {
    allowance_bytes_ = bytes.size() + kAllowanceBytes;
    trim(folder_, kCapacityBytes - allowance_bytes_);
  }
  allowance_bytes_ -= bytes.size();

  // There is no fsync: after a power cut the checksum catches what did not reach the disk.
  const std::string name = hex(key) + kExtension;
  const std::string draft = concat(hex(key), ".", std::random_device()(), kExtension);
  const int at = folder.descriptor();
  int error = File(folder, draft, O_WRONLY | O_CREAT | O_EXCL).write_all(bytes);
  if (error == 0 && renameat(at, draft.c_str(), at, name.c_str()) != 0) error = errno;
  if (error != 0) {
    unlinkat(at, draft.c_str(), 0);
    folder.fail_to("write to", error);
  }
}

}  // namespace lazuli::compile
