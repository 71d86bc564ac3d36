#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

/// What each thread did and when, for profilers. Nothing is kept unless a `Recording` exists.
namespace lazuli::timeline {

struct Span {
  std::string category;
  std::string name;
  std::string detail;
  double start = 0;
  double end = 0;
  int64_t thread = 0;
  int64_t job = 0;  ///< see `turn_to_job`
};

bool is_on();
/// Adds a span of this thread that ends now.
void add(std::string_view category, std::string_view name, double start,
         std::string_view detail = {});

/// This thread's next spans belong to the job that begins at this count of a device's ops. That
/// ties a launch to its run on another thread.
void turn_to_job(int device, uint64_t clock);

/// Adds its own lifetime as a span. The texts must outlive it.
class Scope {
 public:
  Scope(std::string_view category, std::string_view name);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  std::string_view category_, name_;
  double start_;
};

/// Collects the spans of all threads while it lives, up to `kMaxSpans`.
class Recording {
 public:
  static constexpr size_t kMaxSpans = 1'000'000;

  Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  std::vector<Span> take();

 private:
  std::vector<Span> spans_;
};

}  // namespace lazuli::timeline
