#pragma once

/// ATen's threads each have a fixed part of an op, and spin until all are done. If they need every
/// core, the one that has to share with Python holds up the rest for a time slice, which is
/// milliseconds. So the recorder steps aside meanwhile.
namespace lazuli {

/// Whether so many threads need every core that this process may use, and no more.
bool fills_cores(int threads);

/// It lives around such an op. It does nothing if this thread's team leaves a core free.
class Crowding {
 public:
  Crowding();
  Crowding(const Crowding&) = delete;
  Crowding& operator=(const Crowding&) = delete;
  ~Crowding();

 private:
  bool is_crowded_;
};

/// Sleeps until the op ends, or is so old that a time slice is little beside it.
void give_way();

}  // namespace lazuli
