#pragma once

// A cold cache without flushing: each call works on the next copy of its buffers.

#include <cstdint>

#include "perclock/types.hpp"

namespace perclock::internal {

/// Each copy costs a node in a graph, so tiny workloads get no more than this, and a flush.
inline constexpr int max_copies = 2048;

/// How many copies a workload that touches `bytes` in a call should allocate.
int copies_for(std::uint64_t bytes, std::uint64_t cache_bytes, Cache cache);

/// The number nearest to `wanted`, and at most `most`, that divides `copies` or is a multiple of
/// it. Windows of that many calls tile the copies, so a few prepared windows rotate for ever.
int tiling_calls(double wanted, int copies, int most);

}  // namespace perclock::internal
