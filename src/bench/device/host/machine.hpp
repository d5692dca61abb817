#pragma once

// What Linux says about this machine.

#include <cstdint>
#include <string>

namespace perclock::internal {

std::string cpu_name();
std::uint64_t last_level_cache_bytes();
std::uint64_t total_memory_bytes();

/// What this process can still take without swapping or meeting its container's limit.
std::uint64_t available_memory_bytes();

}  // namespace perclock::internal
