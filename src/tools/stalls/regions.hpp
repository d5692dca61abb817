#pragma once

#include <cstdint>
#include <optional>

#include "tools/stalls/profile.hpp"

namespace perclock::internal {

/// The main loop is the one that executes the most tensor instructions itself, or else the most
/// instructions; or the innermost one around `loop_offset`. Throws InputError if that is in none.
KernelStalls locate_stalls(const KernelCapture& capture, std::optional<std::uint64_t> loop_offset);

}  // namespace perclock::internal
