#pragma once

namespace lazuli::record {

/// Readies the device for use by this thread. The first call reads the settings and loads the
/// plugin; in a process forked after that, it raises.
void start();
bool is_started();
/// How many devices the plugin has given; none before the start.
int started_devices();
/// Whether this process was forked after the start, and so has none of the device's threads.
bool is_forked();

}  // namespace lazuli::record
