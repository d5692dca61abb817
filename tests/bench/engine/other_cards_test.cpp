// The method on cards that differ from Hopper in their timer, their clocks and their power control.

#include <iostream>
#include <random>

#include "support/expect.hpp"
#include "support/runs.hpp"
#include "support/simulated_gpu.hpp"

namespace perclock::internal {
namespace {

constexpr int other_card_runs = 300;
constexpr int least_covered = 279;  // 93%

class OtherCard : public testing::TestWithParam<GpuModel> {};
INSTANTIATE_TEST_SUITE_P(Simulated, OtherCard,
                         testing::Values(a100_model, rtx4090_model, rtx5090_model),
                         [](const auto& each) {
                           return "sm_" + std::to_string(each.param.card.compute_capability);
                         });

// A cold callable has one call in each window, which is the hardest case for a coarse timer. Its
// graphs differ by about 20 ns, as on an H200.
TEST_P(OtherCard, TimesATwoMicrosecondCallAndAFivePercentGap) {
  constexpr double flush_s = 100e-6;
  const double cycles = 2e-6 * GetParam().top_clock_hz;
  const Description about{.bytes = std::nullopt, .user_code = true, .user_buffers = true};
  Settings settings = only(RegimeChoice::interleaved);
  int time_covered = 0;
  int gap_covered = 0;
  for (settings.seed = 0; settings.seed < other_card_runs; ++settings.seed) {
    SimulatedGpu gpu(settings.seed, GetParam());
    std::mt19937_64 random(settings.seed);
    gpu.cycles_of_a_new_graph = [&] {
      return std::uniform_real_distribution(-30e-9, 30e-9)(random) * GetParam().top_clock_hz;
    };
    FakeKernel longer({.cycles = 1.05 * cycles, .draw = 0.1, .setup_s = flush_s}, about);
    FakeKernel shorter({.cycles = cycles, .draw = 0.1, .setup_s = flush_s}, about);
    const Result result = run_workloads(gpu, {&longer, &shorter}, settings);
    ASSERT_EQ(result.recording.windows.back().calls, 1);
    const Estimate time_s = *result.measurements[1].time_s;
    EXPECT_NEAR(time_s.value, 2e-6, 0.02e-6) << "seed " << settings.seed;
    EXPECT_NEAR(result.comparisons[0].speedup->value, 1.05, 0.01) << "seed " << settings.seed;
    time_covered += holds(time_s, 2e-6) ? 1 : 0;
    gap_covered += holds(*result.comparisons[0].speedup, 1.05) ? 1 : 0;
  }
  std::cout << "time covered in " << time_covered << ", gap in " << gap_covered << '\n';
  EXPECT_GE(time_covered, least_covered);
  EXPECT_GE(gap_covered, least_covered);
}

TEST_P(OtherCard, CoversASustainedGapInPower) {
  int covered = 0;
  for (std::uint64_t seed = 0; seed < other_card_runs; ++seed) {
    SimulatedGpu gpu(seed, GetParam());
    Settings settings = only(RegimeChoice::sustained);
    settings.seed = seed;
    const Result result = run_on(gpu, {{.draw = draw_for_clock_ratio(1 / 1.02)}, {}}, settings);
    covered += holds(*result.comparisons[0].speedup, 1.02) ? 1 : 0;
  }
  std::cout << "covered in " << covered << '\n';
  EXPECT_GE(covered, least_covered);
}

class PowerPeriod : public testing::TestWithParam<double> {};
INSTANTIATE_TEST_SUITE_P(Simulated, PowerPeriod,
                         testing::Values(0.3, 0.7, 1.3, 1.5, 2.0, 3.0, 4.0));

TEST_P(PowerPeriod, NeedNotBeTheSecondThatTurnsAreCutTo) {
  int covered = 0;
  int winners = 0;
  int lone_covered = 0;
  double width = 0;
  Settings settings = only(RegimeChoice::sustained);
  const GpuModel model{.period_s = GetParam()};
  for (settings.seed = 0; settings.seed < other_card_runs; ++settings.seed) {
    SimulatedGpu gpu(settings.seed, model);
    const Comparison c = run_on(gpu, {hot_gemm, hot_gemm}, settings).comparisons.front();
    covered += holds(*c.speedup, 1) ? 1 : 0;
    winners += names_a_winner(c.verdict) ? 1 : 0;
    width += (c.speedup->high - c.speedup->low) / 2 / other_card_runs;
    SimulatedGpu other(settings.seed, model);
    const Measurement m = run_on(other, {hot_gemm}, settings).measurements.front();
    lone_covered += holds(*m.time_s, hot_gemm.cycles / model.hot_clock_hz) ? 1 : 0;
  }
  std::cout << "covered in " << covered << ", winners " << winners << ", mean half-width " << width
            << ", alone " << lone_covered << '\n';
  EXPECT_GE(covered, least_covered);
  EXPECT_GE(lone_covered, least_covered);
}

}  // namespace
}  // namespace perclock::internal
