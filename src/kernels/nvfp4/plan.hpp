#pragma once

// How each of our own kernels cuts a problem up. These are pure functions.

#include <optional>
#include <string>

#include "kernels/nvfp4/sm80_mma.hpp"
#include "kernels/nvfp4/sm90_wgmma.hpp"
#include "kernels/nvfp4/variant.hpp"

namespace perclock::internal {

MmaPlan plan_mma(const LinearProblem& problem, int sms);

/// The plan that a model of the kernel expects to be the fastest, of those with so many panels.
WgmmaPlan plan_wgmma(const LinearProblem& problem, const WgmmaCapacity& capacity,
                     std::optional<int> panels = {});

std::string to_string(const MmaPlan& plan);
std::string to_string(const WgmmaPlan& plan);

}  // namespace perclock::internal
