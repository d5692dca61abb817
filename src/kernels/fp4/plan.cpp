#include "kernels/fp4/plan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/format.hpp"

namespace perclock::internal {

MmaPlan plan_mma(const LinearProblem& problem, int sms) {
  MmaPlan plan{.tokens = std::clamp(
                   static_cast<int>(std::bit_ceil(static_cast<unsigned>(problem.m))), 8, 32)};
  // More rows per block mean fewer reads of x, but there must be enough blocks to fill the SMs.
  plan.rows = plan.tokens > 8 || 2 * problem.n >= 3 * 32 * sms ? 32 : 16;
  const double blocks = std::ceil(1.0 * problem.n / plan.rows) * ceil_div(problem.m, plan.tokens);
  // In a single wave, all blocks keep DRAM busy until the end.
  const auto single_wave_warps =
      static_cast<int>(MmaPlan::resident_warps(plan.tokens) / std::ceil(blocks / sms));
  const int limit =
      std::min(MmaPlan::max_warps(plan.tokens), 256 / plan.tokens);  // 32 KiB of accumulators
  const int k_tiles = ceil_div(problem.k, packed::tile_columns);
  const int many_wave_warps = plan.tokens <= 16 ? 8 : 4;  // which divide the resident ones
  const int iterations = ceil_div(
      k_tiles, single_wave_warps < 4 ? many_wave_warps : std::min(single_wave_warps, limit));
  plan.warps = ceil_div(k_tiles, iterations);
  return plan;
}

std::string to_string(const MmaPlan& plan) {
  return formatted("blocks of {} tokens by {} rows; split-K across {} warps", plan.tokens,
                   plan.rows, plan.warps);
}

}  // namespace perclock::internal
