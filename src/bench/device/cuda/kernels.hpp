#pragma once

// perclock's own measuring kernels. Each function only enqueues.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "bench/device/cuda/stamp.hpp"

namespace perclock::internal {

/// Writes `count` stamps, from as many one-warp blocks, which an idle GPU spreads over its SMs.
void launch_stamp(cudaStream_t stream, Stamp* stamps, int count);

/// Moves a finished window's stamps to host memory, so that no stamp waits for the bus.
void launch_publish(cudaStream_t stream, Stamp* stamps, Stamp* mapped, int count);

/// The blocking kernel: holds the stream until `*opened` reaches `ticket`. After `timeout_s` it
/// gives up, and records that in `*first_stamp`.
void launch_blocking_kernel(cudaStream_t stream, const std::uint64_t* opened, std::uint64_t ticket,
                            double timeout_s, Stamp* first_stamp);

/// Goes through the buffer, which evicts all but persisting lines from L2. It writes `dirty_share`
/// of it and reads the rest, evenly mixed.
void launch_flush(cudaStream_t stream, void* zeros, std::size_t bytes, double dirty_share,
                  int sm_count);

/// A line that was loaded with evict_last, or through a persisting window, yields only to another
/// such line. These two kernels read the buffer that way, and then make its lines ordinary ones.
void launch_evict_persisting(cudaStream_t stream, void* zeros, std::size_t bytes, int sm_count);

/// Each block takes a pair of stamps for interpolate_times. It sees only `mask`'s bits of the
/// timer.
void launch_ticks(cudaStream_t stream, Stamp* pairs, int blocks, std::int64_t step_ns,
                  std::int64_t mask);

/// Writes the smallest step that %globaltimer takes.
void launch_timer_step(cudaStream_t stream, std::int64_t* step_ns);

}  // namespace perclock::internal
