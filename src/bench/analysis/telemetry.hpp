#pragma once

// What NVML's samples say about the measured blocks.

#include <cstddef>
#include <optional>
#include <vector>

#include "base/known.hpp"
#include "bench/analysis/blocks.hpp"
#include "bench/model/estimate.hpp"
#include "bench/model/recording.hpp"

namespace perclock::internal {

struct Energy {
  Estimate per_call_j;
  Estimate power_w;
};

/// The board's energy, idle power included: from NVML's counter, or from its power readings where
/// that is missing or at fault. The blocks are a case's sustained ones, and there is at least one.
Known<Energy> energy_of(const Recording& recording, const std::vector<BlockMean>& blocks);

/// How NVML's energy counter contradicted its power readings in a case's sustained blocks.
struct CounterFault {
  std::size_t case_index = 0;
  double readings_w = 0;
  Known<double> counter_w;  ///< or what it did in place of counting, such as "stood still"
};

/// That of the first case to show one.
std::optional<CounterFault> counter_fault(const Recording& recording);

/// The mean of NVML's SM clock over the samples taken while the blocks' windows ran.
Known<double> nvml_clock_hz(const Recording& recording, const std::vector<BlockMean>& blocks);

/// Whether NVML blamed heat, or a slowdown by the board, in over a tenth of its samples.
bool is_slowed_by_heat(const Recording& recording);

}  // namespace perclock::internal
