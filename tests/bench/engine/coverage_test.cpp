// perclock's central promise: over many runs, with the real stopping rule, a 95% interval covers
// the true value. That value comes from the kernels' models, in closed form.

#include <iostream>

#include "support/expect.hpp"
#include "support/runs.hpp"
#include "support/simulated_gpu.hpp"
#include "support/trace_gpu.hpp"

namespace perclock::internal {
namespace {

constexpr int runs = 1000;

// The card of the table has the clock dips of one H100 and the slow calls of one H200.
constexpr GpuModel dipping_card{.dips_per_s = 5};
constexpr double real_slow_share = 0.015;

Result simulate_with_dips_and_spikes(std::vector<KernelModel> kernels, const Settings& settings) {
  for (KernelModel& kernel : kernels) kernel.slow_share = real_slow_share;
  SimulatedGpu gpu(settings.seed, dipping_card);
  return run_on(gpu, kernels, settings);
}

// Dips and slow calls cost both cases the same share, so they leave a true speedup as it is.
struct Scenario {
  const char* name;
  Regime regime;
  KernelModel candidate;
  double true_speedup;
  std::optional<double> budget_s;
};

class Coverage : public testing::TestWithParam<Scenario> {};

TEST_P(Coverage, HoldsOverAThousandRuns) {
  const Scenario& scenario = GetParam();
  Settings settings = only(
      scenario.regime == Regime::sustained ? RegimeChoice::sustained : RegimeChoice::interleaved,
      scenario.budget_s);
  int time_covered = 0;
  int cycles_covered = 0;
  int winners = 0;
  int found_faster = 0;
  for (settings.seed = 0; settings.seed < runs; ++settings.seed) {
    const Comparison c =
        simulate_with_dips_and_spikes({hot_gemm, scenario.candidate}, settings).comparisons.front();
    time_covered += holds(*c.speedup, scenario.true_speedup) ? 1 : 0;
    cycles_covered += holds(*c.cycle_speedup, hot_gemm.cycles / scenario.candidate.cycles) ? 1 : 0;
    winners += names_a_winner(c.verdict) ? 1 : 0;
    found_faster += c.verdict == Verdict::faster ? 1 : 0;
  }
  std::cout << "of " << runs << " runs: speedup covered in " << time_covered
            << ", cycle speedup in " << cycles_covered << ", faster in " << found_faster << '\n';

  EXPECT_GE(time_covered, 930);
  EXPECT_GE(cycles_covered, 930);
  if (scenario.true_speedup == 1) {
    EXPECT_LE(winners, 1);
  } else {
    EXPECT_GE(found_faster, 900);
  }
}

constexpr KernelModel fewer_cycles{.cycles = hot_gemm.cycles / 1.02};
constexpr KernelModel less_power{.draw = draw_for_clock_ratio(1.02)};

INSTANTIATE_TEST_SUITE_P(
    Simulated, Coverage,
    testing::Values(Scenario{"InterleavedSelf", Regime::interleaved, hot_gemm, 1},
                    Scenario{"InterleavedFewerCycles", Regime::interleaved, fewer_cycles, 1.02},
                    Scenario{"InterleavedOnABudget", Regime::interleaved, fewer_cycles, 1.02, 0.3},
                    Scenario{"SustainedSelf", Regime::sustained, hot_gemm, 1},
                    Scenario{"SustainedFewerCycles", Regime::sustained, fewer_cycles, 1.02},
                    Scenario{"SustainedLessPower", Regime::sustained, less_power, 1.02},
                    Scenario{"SustainedFarLessPower", Regime::sustained, cool_gemm, 1.15},
                    Scenario{"SustainedOnABudget", Regime::sustained, less_power, 1.02, 40}),
    [](const auto& each) { return std::string(each.param.name); });

TEST(LoneCase, SustainedIntervalsHoldTheSteadyTimeCyclesAndEnergy) {
  // A slow call takes 4% more cycles. A dip takes 18% off the clock for 2 ms, at the same power.
  const double mean_cycles = hot_gemm.cycles * (1 + real_slow_share * 0.04);
  const double steady_s =
      mean_cycles / dipping_card.hot_clock_hz * (1 + dipping_card.dips_per_s * 2e-3 * 0.18);
  int time_covered = 0;
  int cycles_covered = 0;
  int energy_covered = 0;
  for (std::uint64_t seed = 0; seed < runs; ++seed) {
    const Measurement m =
        simulate_with_dips_and_spikes({hot_gemm}, {.seed = seed}).measurements.front();
    time_covered += holds(*m.time_s, steady_s) ? 1 : 0;
    cycles_covered += holds(*m.cycles, mean_cycles) ? 1 : 0;
    energy_covered += holds(*m.energy_j, dipping_card.limit_w * steady_s) ? 1 : 0;
  }
  std::cout << "of " << runs << " runs: time covered in " << time_covered << ", cycles in "
            << cycles_covered << ", energy in " << energy_covered << '\n';
  EXPECT_GE(time_covered, 930);
  EXPECT_GE(cycles_covered, 930);
  EXPECT_GE(energy_covered, 930);
}

TEST(ManyCandidates, AllIntervalsHoldTogether) {
  Settings settings = only(RegimeChoice::interleaved, 0.6);
  int all_covered = 0;
  for (settings.seed = 0; settings.seed < 300; ++settings.seed) {
    const Result result = simulate_with_dips_and_spikes(std::vector(8, hot_gemm), settings);
    all_covered += static_cast<int>(std::ranges::all_of(
        result.comparisons, [](const Comparison& c) { return holds(*c.speedup, 1); }));
  }
  EXPECT_GE(all_covered, 279);  // 93%; seven uncorrected intervals would hold about 78% of the time
}

// One dip is 9% of a block, and so 0.24% of a plain mean over the 38 blocks of such a run.
TEST(ClockDips, NeitherMoveAShortComparisonNorHideARealDifference) {
  Settings settings = only(RegimeChoice::interleaved, 0.3);
  int covered = 0;
  for (settings.seed = 0; settings.seed < 300; ++settings.seed) {
    SimulatedGpu gpu(settings.seed, dipping_card);
    const Comparison c = run_on(gpu, {hot_gemm, fewer_cycles}, settings).comparisons.front();
    EXPECT_NEAR(c.speedup->value / 1.02, 1, 0.003) << "seed " << settings.seed;
    EXPECT_NEAR(c.speedup->value, c.cycle_speedup->value * c.clock_ratio->value, 1e-12);
    covered += holds(*c.speedup, 1.02) ? 1 : 0;
  }
  EXPECT_GE(covered, 279);
}

// One slow call is 2% of a block, and so 0.05% of a plain mean over the 38 blocks of such a run.
TEST(SlowCalls, ThatStrikeBothCasesRarelyMoveAShortComparison) {
  constexpr KernelModel struck{.slow_share = real_slow_share};
  Settings settings = only(RegimeChoice::interleaved, 0.3);
  int close = 0;
  int covered = 0;
  for (settings.seed = 0; settings.seed < 300; ++settings.seed) {
    const Comparison c = simulate({struck, struck}, settings).comparisons.front();
    EXPECT_NEAR(c.speedup->value, c.cycle_speedup->value * c.clock_ratio->value, 1e-12);
    close += std::abs(c.cycle_speedup->value - 1) < 0.0005 ? 1 : 0;
    covered += holds(*c.cycle_speedup, 1) ? 1 : 0;
  }
  std::cout << "of 300 runs: within 0.05% in " << close << ", covered in " << covered << '\n';
  EXPECT_GE(close, 270);
  EXPECT_GE(covered, 279);
}

TEST(SlowCalls, ThatAreOneCasesOwnCountInFull) {
  constexpr KernelModel erratic{.slow_share = 0.2};
  constexpr double truth = 1 / (1 + 0.2 * 0.04);
  Settings settings = only(RegimeChoice::interleaved, 1);
  double sum = 0;
  int covered = 0;
  for (settings.seed = 0; settings.seed < 300; ++settings.seed) {
    const Comparison c = simulate({hot_gemm, erratic}, settings).comparisons.front();
    EXPECT_NE(c.verdict, Verdict::same) << "seed " << settings.seed;
    sum += c.cycle_speedup->value;
    covered += holds(*c.cycle_speedup, truth) ? 1 : 0;
  }
  std::cout << "of 300 runs: mean " << sum / 300 << ", covered in " << covered << '\n';
  EXPECT_NEAR(sum / 300, truth, 0.0005);
  EXPECT_GE(covered, 279);
}

TEST(RecordedTraces, ASelfComparisonNamesNoWinner) {
  for (const char* card : {"h100", "h200"}) {
    const std::vector<TracedCall> trace = load_trace(card);
    for (Settings settings : {only(RegimeChoice::interleaved, 0.3), only(RegimeChoice::interleaved),
                              only(RegimeChoice::sustained), only(RegimeChoice::both)}) {
      // From idle, and from every part of the fall and the cycle.
      for (settings.seed = 0; settings.seed < 50; ++settings.seed) {
        TraceGpu gpu(trace, settings.seed < 10 ? 0 : (settings.seed - 10) * 53);
        for (const Comparison& c : run_on(gpu, {hot_gemm, hot_gemm}, settings).comparisons) {
          EXPECT_FALSE(names_a_winner(c.verdict))
              << card << ", " << name_of(c.regime) << ", seed " << settings.seed;
          EXPECT_NEAR(c.speedup->value, 1, 0.005);
        }
      }
    }
  }
}

}  // namespace
}  // namespace perclock::internal
