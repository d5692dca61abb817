#pragma once

#include "base/known.hpp"
#include "bench/model/case.hpp"
#include "bench/model/environment.hpp"
#include "bench/model/result.hpp"

namespace perclock::internal {

/// The dense peak that the card's architecture promises. Cards of one compute capability differ,
/// so a card that the table does not name is unknown, not guessed.
Known<Peak> nominal_peak(const DeviceInfo& device, Arithmetic arithmetic);

/// The highest of the card's dense peaks, whatever the type.
Known<Peak> highest_peak(const DeviceInfo& device);

/// The side, up to 8192, of a BF16 GEMM whose calls are short enough to interleave on this GPU.
int usual_gemm_size(const DeviceInfo& device);

/// What efficiency is against: the run's measured peak for the types, or else the nominal one.
Known<Peak> peak_for(const Recording& recording, Arithmetic arithmetic);

}  // namespace perclock::internal
