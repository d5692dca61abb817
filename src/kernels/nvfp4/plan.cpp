#include "kernels/nvfp4/plan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/format.hpp"

namespace perclock::internal {
namespace {

constexpr int parts_of(int whole, int part) { return (whole + part - 1) / part; }

// The registers of an SM are in four equal parts, and a warp takes them eight at a time.
int blocks_by_registers(const WgmmaPlan& plan, int registers) {
  const int warps_per_part = 16384 / (32 * 8 * parts_of(registers, 8));
  return 4 * warps_per_part / (plan.threads() / 32);
}

// With as many stages as let so many blocks share an SM, if those are enough to keep it busy.
std::optional<WgmmaPlan> fitted(WgmmaPlan plan, int shared_bytes) {
  for (plan.stages = WgmmaPlan::most_stages; plan.stages >= 3; --plan.stages) {
    if (plan.shared_bytes() <= shared_bytes) return plan;
  }
  return std::nullopt;
}

// How many blocks the busiest SM runs, if it can hold `at_once`.
double blocks_in_turn(double tiles, int split, int at_once, const WgmmaCapacity& capacity) {
  const auto clusters = [&](int blocks) { return capacity.clusters.at(blocks - 1).at(split - 1); };
  const double full_waves = std::ceil(tiles / clusters(at_once)) - 1;
  int in_last_wave = 1;
  while (clusters(in_last_wave) < tiles - full_waves * clusters(at_once)) ++in_last_wave;
  return full_waves * at_once + in_last_wave;
}

// In cycles. Only the order of plans matters. The constants are fitted to the times of every plan
// on an H200, and the benchmark `dispatcher` shows what is lost where they are wrong.
double expected_cost(const LinearProblem& problem, const WgmmaPlan& plan, int at_once,
                     const WgmmaCapacity& capacity) {
  const packed::Weights weights{nullptr, problem.n, problem.k};
  const double tiles =
      1.0 * parts_of(problem.m, plan.tokens) * parts_of(weights.panels(), plan.panels);
  const double blocks = blocks_in_turn(tiles, plan.split, at_once, capacity);
  const double groups = std::min<double>(blocks, at_once) * plan.panels;

  // A step of a panel is bound by unpacking or by its MMA, and a lone warpgroup overlaps them less.
  const double step =
      std::max(25 + 0.27 * plan.tokens, 0.51 * plan.tokens) + 10 / (groups * groups);
  const double issue =
      blocks * plan.panels * parts_of(weights.depth(), plan.split) * packed::tile_steps * step;
  const double dram = static_cast<double>(weights.bytes()) / (14.5 * capacity.sms);
  const double l2 = tiles * weights.depth() * plan.stage_bytes() / (56.0 * capacity.sms);
  const double nearly_largest =
      std::pow(std::pow(issue, 4) + std::pow(dram, 4) + std::pow(l2, 4), 0.25);

  const double start_and_end = 1200 + (plan.split > 1 ? 21 : 8.5) * plan.tokens * groups;
  return nearly_largest + std::ceil(blocks / at_once) * start_and_end;
}

// Tiles of tokens larger than needed never pay, nor do those under a quarter of that.
bool suits(int tokens, int m, bool is_forced) {
  const int needed = std::clamp(static_cast<int>(std::bit_ceil(static_cast<unsigned>(m))),
                                WgmmaPlan::token_counts.front(), WgmmaPlan::token_counts.back());
  return tokens <= needed && (4 * tokens >= needed || (is_forced && tokens == 32));
}

}  // namespace

MmaPlan plan_mma(const LinearProblem& problem, int sms) {
  MmaPlan plan{.tokens = std::clamp(
                   static_cast<int>(std::bit_ceil(static_cast<unsigned>(problem.m))), 8, 32)};
  // Taller blocks read the tokens less often, but there must be enough to go round.
  plan.rows = plan.tokens > 8 || 2 * problem.n >= 3 * 32 * sms ? 32 : 16;
  const double blocks = std::ceil(1.0 * problem.n / plan.rows) * parts_of(problem.m, plan.tokens);
  // If all blocks can be resident at once, they share DRAM until the end.
  const auto room =
      static_cast<int>(MmaPlan::resident_warps(plan.tokens) / std::ceil(blocks / sms));
  const int most = std::min(MmaPlan::most_warps, 256 / plan.tokens);  // for 32 KiB of sums
  const int depth = parts_of(problem.k, packed::tile_columns);
  const int trips = parts_of(depth, room < 4 ? 8 : std::min(room, most));
  plan.warps = parts_of(depth, trips);
  return plan;
}

WgmmaPlan plan_wgmma(const LinearProblem& problem, const WgmmaCapacity& capacity,
                     std::optional<int> panels) {
  WgmmaPlan best;
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](const WgmmaPlan& shape, int registers) {
    const int most_blocks =
        std::min(blocks_by_registers(shape, registers), WgmmaCapacity::most_blocks_per_sm);
    for (int blocks = 1; blocks <= most_blocks; ++blocks) {
      const std::optional<WgmmaPlan> plan = fitted(shape, capacity.shared_bytes(blocks));
      if (!plan || capacity.clusters.at(blocks - 1).at(shape.split - 1) == 0) return;
      const double cost = expected_cost(problem, *plan, blocks, capacity);
      if (cost < least) std::tie(best, least) = std::pair(*plan, cost);
    }
  };
  const int most_split = std::min(WgmmaPlan::most_split, parts_of(problem.k, packed::tile_columns));
  for (std::size_t i = 0; i < WgmmaPlan::token_counts.size(); ++i) {
    const int tokens = WgmmaPlan::token_counts.at(i);
    if (!suits(tokens, problem.m, panels.has_value())) continue;
    const int most = std::min(WgmmaPlan::most_panels(tokens), panels.value_or(8));
    for (int count = panels.value_or(1); count <= most; ++count) {
      for (int split = 1; split <= most_split; ++split)
        consider({tokens, count, split}, capacity.registers.at(i));
    }
  }
  return best;
}

std::string to_string(const MmaPlan& plan) {
  return formatted("blocks of {} tokens by {} rows; {} warps share K", plan.tokens, plan.rows,
                   plan.warps);
}

std::string to_string(const WgmmaPlan& plan) {
  return formatted("blocks of {} tokens by {} rows, with {} stages{}", plan.tokens,
                   plan.panels * packed::panel_rows, plan.stages,
                   plan.split == 1 ? "" : formatted("; {} blocks share K", plan.split));
}

}  // namespace perclock::internal
