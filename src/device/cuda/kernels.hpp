#pragma once

// The instrument's own kernels. Each function enqueues one.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "device/cuda/stamp.hpp"

namespace perclock::internal {

/// Writes `count` stamps, from as many one-warp blocks, which an idle GPU spreads over its SMs.
void launch_stamp(cudaStream_t stream, Stamp* stamps, int count);

/// Moves a finished window's stamps to host memory, so that no stamp waits for the bus.
void launch_publish(cudaStream_t stream, Stamp* stamps, Stamp* mapped, int count);

/// Holds the stream until `*opened` reaches `ticket`. After `timeout_s` it gives up, and says so
/// in `*first_stamp`.
void launch_gate(cudaStream_t stream, const std::uint64_t* opened, std::uint64_t ticket,
                 double timeout_s, Stamp* first_stamp);

/// Reads the buffer, which evicts everything else from L2 and leaves no dirty line behind.
void launch_flush(cudaStream_t stream, void* zeros, std::size_t bytes, int sm_count);

/// Writes the smallest step that %globaltimer takes.
void launch_timer_step(cudaStream_t stream, std::int64_t* step_ns);

}  // namespace perclock::internal
