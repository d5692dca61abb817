#pragma once

#include <cstdint>
#include <vector>

#include "tools/peak/result.hpp"

namespace perclock::internal {

/// On the current GPU: reads from DRAM and from L2, and lookups in shared memory with and without
/// bank conflicts.
std::vector<MemoryProbe> probe_memory(const DeviceInfo& device, std::uint64_t seed);

}  // namespace perclock::internal
