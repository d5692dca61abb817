#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "bench/model/recording.hpp"

namespace perclock::internal {

/// One case's windows in one block, taken together, with the stamps' cost removed.
/// Neighbouring windows share a power state, so blocks, not windows, are the independent samples.
struct BlockMean {
  double time_s = 0;             ///< per call
  std::optional<double> cycles;  ///< per call
  std::vector<Window> windows;
};

inline double start_s(const BlockMean& block) { return block.windows.front().timing.start_s; }
inline double end_s(const BlockMean& block) { return end_s(block.windows.back().timing); }

/// The blocks that a case finished, in run order. Entry i of every case is from the same block.
std::vector<BlockMean> blocks_of(const Recording& recording, std::size_t case_index, Regime regime,
                                 Phase phase = Phase::measured);

/// The blocks' figures as series. `cycles` and `clock_hz` are empty unless every block has cycles.
struct Series {
  std::vector<double> time_s;
  std::vector<double> cycles;
  std::vector<double> clock_hz;
};
Series series_of(const std::vector<BlockMean>& blocks);

/// How many graphs of one window the case's blocks took in turn. Each has a fixed cost of its own.
inline std::size_t graphs_of(const Recording& recording, std::size_t case_index, Regime regime) {
  return regime == Regime::interleaved ? recording.cases[case_index].graphs : 1;
}

/// The median of the blocks' times per call. There must be a block.
double median_time_s(const std::vector<BlockMean>& blocks);

/// Whether the user's code put nothing on the GPU when it was timed.
bool does_no_work(const Recording& recording, std::size_t case_index);

/// The period of a case's calls when they are left to overlap, if that is far under their latency.
std::optional<double> overlapped_period_s(const Recording& recording, std::size_t case_index);

/// The share of the blocks' time that lay inside their windows. For a case's sustained blocks.
double duty_of(const std::vector<BlockMean>& blocks);

/// Below this duty the device rested too much between windows for the load to count as sustained.
inline constexpr double least_sustained_duty = 0.95;

/// How many of a case's measured windows may hold a wait for the host.
int late_windows(const Recording& recording, std::size_t case_index, Regime regime);

/// The miss rate at which this run's 95% intervals are computed.
double miss_rate(const Recording& recording);

/// Why a series of this run has no cycles.
Unknown no_cycles(const Recording& recording);

// The weight of each interleaved block of two cases, on a GPU. A mirrored order cancels a drift,
// but a jump gives a block an error of about half its size. So a block's weight is the inverse of
// its likely variance. Jumps are read within each case, never between the two. An H100's clock was
// seen to jump. On an H200 a call sometimes took up to 4% more cycles, mostly just before the power
// limit first lowered the clock. Tests replay the latter, and simulate both.

std::vector<double> weights_by_clock(const std::vector<BlockMean>& base,
                                     const std::vector<BlockMean>& other);

/// These also discount a case's own slow calls, so no interval may rest on them.
std::vector<double> weights_by_clock_and_cycles(const std::vector<BlockMean>& base,
                                                const std::vector<BlockMean>& other);

}  // namespace perclock::internal
