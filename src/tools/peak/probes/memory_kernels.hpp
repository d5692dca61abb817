#pragma once

// All run on the default stream.

#include <cstddef>
#include <cstdint>

namespace perclock::internal {

/// Two readings of a clock, by one warp.
struct ClockSpan {
  std::int64_t start;
  std::int64_t end;
};

inline constexpr int memory_probe_warps = 32;

/// A block reads this much at a time.
inline constexpr std::size_t stream_tile_bytes = std::size_t{32} * memory_probe_warps * 16 * 4;

/// Word i of the buffer becomes i times `factor`.
void launch_pattern(std::uint32_t* words, std::size_t count, std::uint32_t factor);

struct StreamOutputs {
  ClockSpan* cycles;       ///< for each warp
  ClockSpan* nanoseconds;  ///< the same
  std::uint32_t* sum;      ///< gains every word that is read
};

/// Reads whole tiles `passes` times, around L1.
void launch_stream(int blocks, const std::uint32_t* words, std::size_t tiles, int passes,
                   StreamOutputs outputs);

inline constexpr int gather_entries = 4096;
inline constexpr int gather_chains = 4;

/// Each entry of the table is the byte offset of another. Chain c of thread t starts at entry
/// t + c × threads, and follows `steps` of them. `ends` gets where the first warp's chains end.
void launch_gather(int blocks, int shared_bytes, bool lone_chain, const std::uint32_t* table,
                   int steps, ClockSpan* cycles, std::uint32_t* ends);

}  // namespace perclock::internal
