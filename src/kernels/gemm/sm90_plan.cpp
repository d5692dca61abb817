#include "kernels/gemm/sm90_plan.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/format.hpp"

namespace perclock::internal {
namespace {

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

// Large clusters that share SMs, and leave no room to spare, are up to 10% slower than the model
// says, and more so after another GEMM: some of them start late.
bool is_tight(const WgmmaProblem& problem, const WgmmaPlan& plan, int occupancy,
              const WgmmaOccupancy& limits) {
  const int clusters = limits.clusters.at(occupancy - 1).at(plan.split - 1);
  return plan.split > 2 && occupancy > 1 &&
         plan.schedule(problem.m, problem.n, problem.k).tiles() >= 0.95 * clusters;
}

// In cycles, though only the ranking matters. The constants are fitted to the times of every plan
// on an H200. The benchmark `dispatcher` shows what is lost where they are wrong.
double expected_cost(const WgmmaProblem& problem, const WgmmaPlan& plan, int occupancy,
                     const WgmmaOccupancy& limits) {
  const Schedule schedule = plan.schedule(problem.m, problem.n, problem.k);
  const double tiles = schedule.tiles();
  const bool stays = plan.blocks > 0;
  const double blocks = stays ? 1 : blocks_on_busiest_sm(tiles, plan.split, occupancy, limits);
  const double waves = std::ceil(blocks / occupancy);
  const double warpgroups = std::min<double>(blocks, occupancy) * plan.panels;
  const double k_tiles =
      1.0 * ceil_div(schedule.whole_tiles, schedule.blocks) * schedule.k_tiles + schedule.share;

  // A k-step is bound by dequantization or by its MMA. A single warpgroup overlaps them less.
  const WgmmaFormat& format = limits.format;
  const double step = std::max(format.decode_cycles + format.decode_cycles_per_token * plan.tokens,
                               5 + 0.43 * plan.tokens) +
                      format.exposed_cycles / (warpgroups * warpgroups);
  const double issue = blocks * plan.panels * k_tiles * plan.boxes * packed::half_steps * step;
  const double bytes = 1.0 * ceil_div(problem.n, packed::panel_rows) * packed::slab_tiles *
                       schedule.k_tiles * plan.tile_bytes;
  const double dram = bytes / (23.0 * limits.sms);
  const double l2 = tiles * schedule.k_tiles * plan.stage_bytes() / (700.0 * limits.sms);
  const double main_loop = std::pow(std::pow(issue, 4) + std::pow(dram, 4), 0.25) + l2;

  const double sums = plan.tokens * warpgroups;
  double reduction = 0;
  if (plan.split > 1) {
    reduction = 55 * plan.split + 14 * sums;
  } else if (schedule.share % schedule.k_tiles != 0) {
    reduction = 2100 + (10 + 3.0 * ceil_div(schedule.k_tiles, schedule.share)) * sums;
  }
  return main_loop + waves * (3300 + 155 * plan.panels + reduction);
}

// The ways to share out a plan's tiles. Blocks that stay have an SM each.
std::vector<WgmmaPlan> schedules_of(const WgmmaPlan& tiling, const WgmmaProblem& problem, int sms) {
  const Schedule plain = tiling.schedule(problem.m, problem.n, problem.k);
  std::vector plans{tiling};
  for (int split = 2; split <= WgmmaPlan::max_split && plain.tiles() <= 4 * sms; ++split) {
    if (WgmmaPlan::can_split(plain.k_tiles, split)) plans.emplace_back(tiling).split = split;
  }
  // Stream-K puts blocks at different k-tiles, so a large x would come from DRAM again and again.
  const int most_waves = plain.token_tiles < plain.band ? 2 : 1;
  for (int waves = 0; waves <= (problem.has_workspace ? most_waves : 0); ++waves) {
    WgmmaPlan& plan = plans.emplace_back(tiling);
    plan.blocks = sms;
    plan.streamed_waves = waves;
  }
  return plans;
}

// DRAM needs about this much for each SM to stay busy. A GEMM that it does not bound gains nothing.
int slabs_to_prefetch(const WgmmaPlan& plan, int occupancy) {
  constexpr double bytes_per_sm = 24 << 10U;
  const int bytes = occupancy * plan.panels * packed::slab_tiles * plan.tile_bytes;
  return plan.tokens > 64 ? 1 : std::max(1, static_cast<int>(std::lround(bytes_per_sm / bytes)));
}

// A tile along M never wins if it is larger than needed, or under a quarter of that.
bool is_candidate(int tokens, int m, const std::vector<int>& counts, bool is_forced) {
  const int needed = *std::ranges::lower_bound(counts, std::min(m, counts.back()));
  return tokens <= needed && (4 * tokens >= needed || (is_forced && tokens == 32));
}

}  // namespace

WgmmaPlan plan_wgmma(const WgmmaProblem& problem, const WgmmaOccupancy& limits,
                     std::optional<int> panels) {
  WgmmaPlan best = limits.format.blank;
  double best_cost = std::numeric_limits<double>::infinity();
  const auto consider = [&](const WgmmaPlan& shape, int registers) {
    const int max_blocks = std::min(blocks_by_registers(shape, registers),
                                    shape.blocks > 0 ? 1 : WgmmaOccupancy::max_blocks_per_sm);
    for (int blocks = 1; blocks <= max_blocks; ++blocks) {
      std::optional<WgmmaPlan> plan = with_max_stages(shape, limits.shared_bytes(blocks));
      if (!plan || limits.clusters.at(blocks - 1).at(shape.split - 1) == 0) return;
      if (is_tight(problem, *plan, blocks, limits)) continue;
      plan->least_shared_bytes = limits.shared_bytes(blocks + 1) + 1024;
      plan->prefetched_slabs = slabs_to_prefetch(*plan, blocks);
      const double cost = expected_cost(problem, *plan, blocks, limits);
      if (cost < best_cost) std::tie(best, best_cost) = std::pair(*plan, cost);
    }
  };
  for (std::size_t i = 0; i < limits.format.token_counts.size(); ++i) {
    const int tokens = limits.format.token_counts.at(i);
    if (!is_candidate(tokens, problem.m, limits.format.token_counts, panels.has_value())) continue;
    const int limit = std::min(WgmmaPlan::max_panels(tokens), panels.value_or(8));
    for (int count = panels.value_or(1); count <= limit; ++count) {
      WgmmaPlan tiling = limits.format.blank;
      tiling.tokens = tokens;
      tiling.panels = count;
      for (const WgmmaPlan& plan : schedules_of(tiling, problem, limits.sms))
        consider(plan, limits.registers.at(i));
    }
  }
  return best;
}

std::string to_string(const WgmmaPlan& plan) {
  std::string text = formatted("blocks of {} tokens by {} rows, with {} pipeline stages",
                               plan.tokens, plan.panels * packed::panel_rows, plan.stages);
  if (plan.split > 1) text += formatted("; split-K across a cluster of {}", plan.split);
  if (plan.blocks > 0) text += formatted("; persistent on {} SMs", plan.blocks);
  if (plan.streamed_waves > 0)
    text += plan.streamed_waves == 1 ? ", with stream-K in the last wave" : ", with stream-K";
  return text;
}

}  // namespace perclock::internal
