#pragma once

#include <cstddef>

#include "bench/model/estimate.hpp"
#include "bench/model/recording.hpp"
#include "bench/model/result.hpp"

namespace perclock::internal {

/// `faster` or `slower` if a speedup's interval lies wholly beyond the margin, `same` if wholly
/// inside it. The margin is a ratio both ways, so swapping the cases swaps the verdict.
Verdict verdict_of(const Estimate& speedup, double margin);

/// Whether cycles over time is the device's clock. The host counts only the cycles that a thread
/// spends in user mode, so there a sleep or a system call would pass for a low clock.
inline bool counts_a_true_clock(const Recording& recording) {
  return recording.environment.device.kind == DeviceKind::cuda;
}

/// Whether a case's interleaved calls were too long to share a clock with their neighbours.
bool sets_its_own_clock(const Recording& recording, std::size_t case_index);

/// Whether the winner on the GPU clearly loses in a plain loop, for the time that the host spends.
bool host_reverses(const Comparison& c);

/// Whether a case's figures are invalid, because its output was wrong or it did no work.
bool is_invalid(const Recording& recording, std::size_t case_index);

bool is_invalid(const Recording& recording, const Comparison& c);  ///< on either side

/// Neither invalid nor a diagnostic. A diagnostic is timed correctly, but skips part of the work.
bool can_win(const Recording& recording, std::size_t case_index);

/// A candidate against a baseline, paired block by block. The intervals of all a run's candidates
/// against one baseline hold together 95% of the time.
Comparison compare_case(const Recording& recording, std::size_t candidate, Regime regime,
                        std::size_t baseline = 0);

/// Whether every speedup, or a lone case's time, is known well enough for the regime to stop.
/// A wide gap needs less precision than a close one.
bool precision_reached(const Recording& recording, Regime regime);

}  // namespace perclock::internal
