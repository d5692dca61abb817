#pragma once

// Tile sizes and split-K for our own kernels. These are pure functions.

#include <optional>
#include <string>

#include "kernels/fp4/variant.hpp"
#include "kernels/gemm/sm80_mma.hpp"
#include "kernels/gemm/sm90_wgmma.hpp"

namespace perclock::internal {

MmaPlan plan_mma(const LinearProblem& problem, int sms);

/// The fastest plan according to a cost model. `panels`, if given, fixes the panels per block.
WgmmaPlan plan_wgmma(const LinearProblem& problem, const WgmmaOccupancy& limits,
                     std::optional<int> panels = {});

std::string to_string(const MmaPlan& plan);
std::string to_string(const WgmmaPlan& plan);

}  // namespace perclock::internal
