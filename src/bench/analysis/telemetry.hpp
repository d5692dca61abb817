#pragma once

// What NVML's samples say about the measured blocks.

#include <cstddef>
#include <optional>
#include <span>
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

/// The board's energy, idle power included, over a case's sustained blocks (at least one). It comes
/// from NVML's energy counter. If that is missing, faulty or steps too seldom, it comes from the
/// power readings (instant power, where the driver has it); too few steps raise no finding. Without
/// power readings, the counter is used in the blocks where it advanced and never fell.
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

/// Whether NVML reported thermal or hardware slowdown in over a tenth of its samples.
bool is_slowed_by_heat(const Recording& recording);

/// The mean power between each two steps of the energy counter.
std::vector<double> counted_powers_w(std::span<const TelemetrySample> samples);

}  // namespace perclock::internal
