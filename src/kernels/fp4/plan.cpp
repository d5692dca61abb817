#include "kernels/fp4/plan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/format.hpp"

namespace perclock::internal {
namespace {

constexpr int ceil_div(int whole, int part) { return (whole + part - 1) / part; }

// An SM's register file has four partitions, and a thread's registers are allocated in eights.
int blocks_by_registers(const WgmmaPlan& plan, int registers) {
  const int warps_per_partition = 16384 / (32 * 8 * ceil_div(registers, 8));
  return 4 * warps_per_partition / (plan.threads() / 32);
}

// The deepest pipeline that fits `shared_bytes`. Under three stages would not keep the SM busy.
std::optional<WgmmaPlan> with_max_stages(WgmmaPlan plan, int shared_bytes) {
  for (plan.stages = WgmmaPlan::max_stages; plan.stages >= 3; --plan.stages) {
    if (plan.shared_bytes() <= shared_bytes) return plan;
  }
  return std::nullopt;
}

// How many blocks the busiest SM runs over all waves, with `occupancy` blocks resident.
double blocks_on_busiest_sm(double tiles, int split, int occupancy, const WgmmaOccupancy& limits) {
  const auto clusters = [&](int blocks) { return limits.clusters.at(blocks - 1).at(split - 1); };
  const double full_waves = std::ceil(tiles / clusters(occupancy)) - 1;
  int in_last_wave = 1;
  while (clusters(in_last_wave) < tiles - full_waves * clusters(occupancy)) ++in_last_wave;
  return full_waves * occupancy + in_last_wave;
}

// In cycles, though only the ranking matters. The constants are fitted to the times of every plan
// on an H200. The benchmark `dispatcher` shows what is lost where they are wrong.
double expected_cost(const LinearProblem& problem, const WgmmaPlan& plan, int occupancy,
                     const WgmmaOccupancy& limits) {
  const packed::Weights weights{nullptr, problem.n, problem.k, plan.tile_bytes};
  const double tiles =
      1.0 * ceil_div(problem.m, plan.tokens) * ceil_div(weights.panels(), plan.panels);
  const double blocks = blocks_on_busiest_sm(tiles, plan.split, occupancy, limits);
  const double warpgroups = std::min<double>(blocks, occupancy) * plan.panels;

  // A k-step is bound by dequantization or by its MMA. A single warpgroup overlaps them less.
  const double step =
      std::max(25 + 0.27 * plan.tokens, 0.51 * plan.tokens) + 10 / (warpgroups * warpgroups);
  const double issue =
      blocks * plan.panels * ceil_div(weights.k_tiles(), plan.split) * packed::tile_steps * step;
  const double dram = static_cast<double>(weights.bytes()) / (14.5 * limits.sms);
  const double l2 = tiles * weights.k_tiles() * plan.stage_bytes() / (56.0 * limits.sms);
  const double smooth_max =
      std::pow(std::pow(issue, 4) + std::pow(dram, 4) + std::pow(l2, 4), 0.25);

  const double prologue_and_epilogue =
      1200 + (plan.split > 1 ? 21 : 8.5) * plan.tokens * warpgroups;
  return smooth_max + std::ceil(blocks / occupancy) * prologue_and_epilogue;
}

// A tile along M never wins if it is larger than needed, or under a quarter of that.
bool is_candidate(int tokens, int m, bool is_forced) {
  const int needed = std::clamp(static_cast<int>(std::bit_ceil(static_cast<unsigned>(m))),
                                WgmmaPlan::token_counts.front(), WgmmaPlan::token_counts.back());
  return tokens <= needed && (4 * tokens >= needed || (is_forced && tokens == 32));
}

}  // namespace

MmaPlan plan_mma(const LinearProblem& problem, int sms) {
  MmaPlan plan{.tokens = std::clamp(
                   static_cast<int>(std::bit_ceil(static_cast<unsigned>(problem.m))), 8, 32)};
  // More rows per block mean fewer reads of x, but there must be enough blocks to fill the SMs.
  plan.rows = plan.tokens > 8 || 2 * problem.n >= 3 * 32 * sms ? 32 : 16;
  const double blocks = std::ceil(1.0 * problem.n / plan.rows) * ceil_div(problem.m, plan.tokens);
  // In a single wave, all blocks keep DRAM busy until the end.
  const auto single_wave_warps =
      static_cast<int>(MmaPlan::resident_warps(plan.tokens) / std::ceil(blocks / sms));
  const int limit = std::min(MmaPlan::max_warps, 256 / plan.tokens);  // 32 KiB of accumulators
  const int k_tiles = ceil_div(problem.k, packed::tile_columns);
  const int iterations =
      ceil_div(k_tiles, single_wave_warps < 4 ? 8 : std::min(single_wave_warps, limit));
  plan.warps = ceil_div(k_tiles, iterations);
  return plan;
}

WgmmaPlan plan_wgmma(const LinearProblem& problem, const WgmmaOccupancy& limits,
                     std::optional<int> panels) {
  WgmmaPlan best{.tile_bytes = limits.tile_bytes};
  double best_cost = std::numeric_limits<double>::infinity();
  const auto consider = [&](const WgmmaPlan& shape, int registers) {
    const int max_blocks =
        std::min(blocks_by_registers(shape, registers), WgmmaOccupancy::max_blocks_per_sm);
    for (int blocks = 1; blocks <= max_blocks; ++blocks) {
      const std::optional<WgmmaPlan> plan = with_max_stages(shape, limits.shared_bytes(blocks));
      if (!plan || limits.clusters.at(blocks - 1).at(shape.split - 1) == 0) return;
      const double cost = expected_cost(problem, *plan, blocks, limits);
      if (cost < best_cost) std::tie(best, best_cost) = std::pair(*plan, cost);
    }
  };
  const int max_split = std::min(WgmmaPlan::max_split, ceil_div(problem.k, packed::tile_columns));
  for (std::size_t i = 0; i < WgmmaPlan::token_counts.size(); ++i) {
    const int tokens = WgmmaPlan::token_counts.at(i);
    if (!is_candidate(tokens, problem.m, panels.has_value())) continue;
    const int limit = std::min(WgmmaPlan::max_panels(tokens), panels.value_or(8));
    for (int count = panels.value_or(1); count <= limit; ++count) {
      for (int split = 1; split <= max_split; ++split)
        consider({tokens, count, split, 0, limits.tile_bytes}, limits.registers.at(i));
    }
  }
  return best;
}

std::string to_string(const MmaPlan& plan) {
  return formatted("blocks of {} tokens by {} rows; split-K across {} warps", plan.tokens,
                   plan.rows, plan.warps);
}

std::string to_string(const WgmmaPlan& plan) {
  return formatted(
      "blocks of {} tokens by {} rows, with {} pipeline stages{}", plan.tokens,
      plan.panels * packed::panel_rows, plan.stages,
      plan.split == 1 ? "" : formatted("; split-K across a cluster of {}", plan.split));
}

}  // namespace perclock::internal
