#pragma once

// A probe runs one block on each SM, and each of its warps reads the SM's clock twice.

#include <algorithm>
#include <cstdint>
#include <span>

#include "base/cuda/rehearsal.hpp"
#include "base/cuda/runtime.hpp"
#include "bench/workloads/buffer.hpp"
#include "tools/peak/probes/memory_kernels.hpp"

namespace perclock::internal {

/// So much that no second block fits on the SM.
inline int solo_shared_bytes() {
  return limits_of(current_device()).shared_bytes_per_sm / 2 + 1024;
}

/// The buffer starts with the spans of each block's warps in turn.
inline double mean_block_span(const Buffer& buffer, int blocks, int warps) {
  const auto spans = buffer.read_as<ClockSpan>(0, 0, static_cast<std::size_t>(blocks) * warps);
  std::int64_t total = 0;
  for (std::size_t first = 0; first < spans.size(); first += warps) {
    const std::span block = std::span(spans).subspan(first, warps);
    total += std::ranges::max(block, {}, &ClockSpan::end).end -
             std::ranges::min(block, {}, &ClockSpan::start).start;
  }
  return static_cast<double>(total) / blocks;
}

}  // namespace perclock::internal
