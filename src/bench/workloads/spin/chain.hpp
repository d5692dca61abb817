#pragma once

#include <cstdint>

#include "perclock/types.hpp"

namespace perclock::internal {

/// x = x * multiplier + increment (mod 2^32), `steps` times from x = 0.
struct Chain {
  std::uint32_t steps = 0;
  std::uint32_t multiplier = 1664525;
  std::uint32_t increment = 1013904223;
};

/// On one thread of the GPU.
void launch_chain(Stream stream, const Chain& chain, std::uint32_t* result);

}  // namespace perclock::internal
