#pragma once

// Tile sizes and split-K for the mma kernel. These are pure functions.

#include <string>

#include "kernels/fp4/variant.hpp"
#include "kernels/gemm/sm80_mma.hpp"
#include "kernels/gemm/sm90_plan.hpp"

namespace perclock::internal {

MmaPlan plan_mma(const LinearProblem& problem, int sms);

std::string to_string(const MmaPlan& plan);

}  // namespace perclock::internal
