#pragma once

// What NVML's samples say about the measured blocks.

#include <vector>

#include "analysis/blocks.hpp"
#include "core/estimate.hpp"
#include "core/known.hpp"
#include "core/recording.hpp"

namespace perclock::internal {

struct Energy {
  Estimate per_call_j;
  Estimate power_w;
};

/// The board's energy, idle power included, between the first and the last step of its counter
/// in each block. The blocks are a case's sustained ones, and there is at least one.
Known<Energy> energy_of(const Recording& recording, const std::vector<BlockMean>& blocks);

/// The mean of NVML's SM clock over the samples taken while the blocks' windows ran.
Known<double> nvml_clock_hz(const Recording& recording, const std::vector<BlockMean>& blocks);

/// Whether NVML blamed heat, or a slowdown by the board, in over a tenth of its samples.
bool is_slowed_by_heat(const Recording& recording);

}  // namespace perclock::internal
