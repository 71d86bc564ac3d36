#pragma once

#include <span>

#include "pjrt/api.h"
#include "pjrt/plugin.h"

namespace lazuli::pjrt {

/// The plugin's store must outlive the client.
Owned<PJRT_Client> create_client(const PJRT_Api* api, const Plugin& plugin);

Owned<PJRT_TopologyDescription> create_topology(const PJRT_Api* api, const Plugin& plugin);

Options read_options(std::span<const PJRT_NamedValue> values);

}  // namespace lazuli::pjrt
