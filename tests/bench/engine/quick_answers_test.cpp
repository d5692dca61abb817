// A run spends time only where the card's state is moving. Times here are the simulator's own.

#include <deque>
#include <iostream>

#include "bench/analysis/blocks.hpp"
#include "bench/analysis/race.hpp"
#include "bench/engine/record.hpp"
#include "support/expect.hpp"
#include "support/runs.hpp"
#include "support/simulated_gpu.hpp"

namespace perclock::internal {
namespace {

constexpr int quick_runs = 300;
constexpr int least_quick_covered = 279;  // 93%
constexpr double top_hz = GpuModel().top_clock_hz;

constexpr KernelModel light(double time_s) { return {.cycles = time_s * top_hz, .draw = 0.2}; }

TEST(Unthrottled, ALightKernelIsMeasuredInASecondWithItsEnergy) {
  const GpuModel model;
  const double power_w = model.idle_w + 0.2 * std::pow(top_hz / model.hot_clock_hz, 3) *
                                            (model.limit_w - model.idle_w);
  int time_covered = 0;
  int energy_covered = 0;
  for (std::uint64_t seed = 0; seed < quick_runs; ++seed) {
    SimulatedGpu gpu(seed);
    const Result result = run_on(gpu, {light(50e-6)}, {.seed = seed});
    ASSERT_TRUE(result.recording.unthrottled);
    EXPECT_LT(gpu.now_s(), 1.1);
    time_covered += holds(*result.measurements[0].time_s, 50e-6) ? 1 : 0;
    energy_covered += holds(*result.measurements[0].energy_j, power_w * 50e-6) ? 1 : 0;
  }
  std::cout << "time covered in " << time_covered << ", energy in " << energy_covered << '\n';
  EXPECT_GE(time_covered, least_quick_covered);
  EXPECT_GE(energy_covered, least_quick_covered);
}

TEST(Unthrottled, ThreeLightKernelsAreComparedInBothRegimesWithinFourSeconds) {
  int covered = 0;
  for (std::uint64_t seed = 0; seed < quick_runs; ++seed) {
    SimulatedGpu gpu(seed, {.dips_per_s = 5});
    const Result result = run_on(gpu, {light(60e-6), light(40e-6), light(60e-6)}, {.seed = seed});
    ASSERT_TRUE(result.recording.unthrottled);
    EXPECT_LT(gpu.now_s(), 3.3);
    const auto speedup = [&](std::size_t i) {
      return *find_comparison(result, i, Regime::sustained)->speedup;
    };
    covered += holds(speedup(1), 1.5) && holds(speedup(2), 1) ? 1 : 0;
    if (seed > 0) continue;
    const std::string json = result_to_json(result);
    EXPECT_EQ(result_to_json(result_from_json(json)), json);
  }
  std::cout << "covered in " << covered << '\n';
  EXPECT_GE(covered, least_quick_covered);
}

TEST(Unthrottled, OneHotCaseMakesAllSettle) {
  const Result result = simulate({light(1e-3), hot_gemm}, {});
  EXPECT_FALSE(result.recording.unthrottled);
  EXPECT_NEAR(result.measurements.back().clock_hz->value, GpuModel().hot_clock_hz, 10e6);
}

// Its clock is flat for the first second: the controller is slow to act, or the power is rising.
class LateLimit : public testing::TestWithParam<GpuModel> {};
INSTANTIATE_TEST_SUITE_P(Simulated, LateLimit,
                         testing::Values(GpuModel{}, GpuModel{.controller_delay_s = 1.2},
                                         GpuModel{.power_average_s = 1, .controller_delay_s = 1.2},
                                         GpuModel{.cold_draw = 0.45}));

TEST_P(LateLimit, ALoneCaseIsCoveredWithinTenSeconds) {
  constexpr double ratio = 1.15;
  const double steady_s = cool_gemm.cycles / (ratio * GetParam().hot_clock_hz);
  int covered = 0;
  for (std::uint64_t seed = 0; seed < quick_runs; ++seed) {
    SimulatedGpu gpu(seed, GetParam());
    const Result result = run_on(gpu, {cool_gemm}, {.seed = seed});
    EXPECT_LT(gpu.now_s(), 10);
    EXPECT_NEAR(result.measurements[0].time_s->value / steady_s, 1, 0.01) << "seed " << seed;
    covered += holds(*result.measurements[0].time_s, steady_s) ? 1 : 0;
  }
  std::cout << "covered in " << covered << '\n';
  EXPECT_GE(covered, least_quick_covered);
}

Recording take_shortcut(SimulatedGpu& gpu, const std::vector<KernelModel>& models,
                        const Shortcuts& shortcuts) {
  const Description about{.bytes = std::nullopt, .user_code = true, .user_buffers = true};
  std::deque<FakeKernel> kernels;
  std::vector<NamedWorkload> cases;
  for (const KernelModel& model : models)
    cases.push_back({std::to_string(cases.size()), &kernels.emplace_back(model, about)});
  Recording recording{.environment = {.device = gpu.info()}};
  record(gpu, {.interleaved = true, .shortcuts = shortcuts}, cases, no_heater, {}, recording);
  return recording;
}

TEST(Burst, DoesNotRestAtTheTopClock) {
  SimulatedGpu gpu(1);
  const Recording recording = take_shortcut(gpu, {light(20e-6)}, {Burst{0.025, 0.1}});
  EXPECT_LT(gpu.now_s(), 0.04);
  EXPECT_NEAR(median_time_s(blocks_of(recording, 0, Regime::interleaved)), 20e-6, 0.2e-6);
}

TEST(Race, PicksTheKernelThatIsFastestSustainedInLittleMoreThanTritonsTime) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    // The first needs the fewest cycles. The winner needs 1% more, and holds a 5% higher clock.
    std::vector<KernelModel> models;
    for (int i = 0; i < 30; ++i) models.push_back({.cycles = 280e3 * (1 + 0.06 * i)});
    const std::size_t winner = 1 + seed;
    models[winner] = {.cycles = 1.01 * 280e3, .draw = draw_for_clock_ratio(1.05)};
    SimulatedGpu gpu(seed);
    const Recording recording = take_shortcut(gpu, models, {.race = true, .lean = true});
    const std::vector<double> times_s = race_times_s(recording);
    EXPECT_EQ(std::ranges::min_element(times_s) - times_s.begin(), winner);
    EXPECT_NEAR(times_s[0] / times_s[winner], 1.05 / 1.01, 0.03);
    EXPECT_EQ(blocks_of(recording, 29, Regime::interleaved).size(), 1U);
    EXPECT_LT(gpu.now_s(), 30 * 0.18);
  }
}

}  // namespace
}  // namespace perclock::internal
