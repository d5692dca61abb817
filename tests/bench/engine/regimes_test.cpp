#include <algorithm>
#include <map>

#include "bench/engine/plan.hpp"
#include "support/expect.hpp"
#include "support/runs.hpp"
#include "support/simulated_gpu.hpp"

namespace perclock::internal {
namespace {

double span_s(const Result& result) {
  const std::vector<Window>& windows = result.recording.windows;
  const auto first =
      std::ranges::find_if(windows, [](const Window& w) { return w.phase != Phase::pilot; });
  return end_s(windows.back().timing) - first->timing.start_s;
}

TEST(Budget, IsSpentInFullAndNotMuchMore) {
  EXPECT_NEAR(span_s(simulate({hot_gemm, hot_gemm}, only(RegimeChoice::interleaved, 0.3))), 0.305,
              0.006);
  for (const double budget_s : {19.0, 33.3, 200.0}) {
    const Result result = simulate({hot_gemm, cool_gemm}, only(RegimeChoice::both, budget_s));
    EXPECT_NEAR(span_s(result), budget_s, 0.1);
    EXPECT_THAT(result.recording.notes, IsEmpty());
  }
  for (const double budget_s : {7.0, 12.5, 120.0}) {
    EXPECT_NEAR(span_s(simulate({hot_gemm}, only(RegimeChoice::sustained, budget_s))), budget_s,
                0.3);  // each of up to 12 blocks ends with a whole window
  }
}

TEST(Budget, IsOverrunWithANoteRatherThanGiveFewerThanFourBlocks) {
  const Result result = simulate({hot_gemm, hot_gemm}, only(RegimeChoice::interleaved, 0.001));
  EXPECT_EQ(result.measurements[0].blocks, 4);
  EXPECT_THAT(result.recording.notes, ElementsAre(HasSubstr("over its budget")));
}

TEST(Budget, TooShortToSettleIsRefusedIfSustainedWasAskedFor) {
  const Settings settings = only(RegimeChoice::sustained, 2);
  EXPECT_THAT(error_of([&] { plan_run(Job::compare, 2, DeviceKind::cuda, settings); }),
              HasSubstr("needs 18s for 2 cases"));
}

TEST(Budget, TooShortToSettleRunsInterleavedAloneByDefaultAndSaysSo) {
  const Result result = simulate({hot_gemm, hot_gemm}, {.budget_s = 0.3});
  ASSERT_EQ(result.comparisons.size(), 1U);
  EXPECT_EQ(result.comparisons[0].regime, Regime::interleaved);
  EXPECT_THAT(result.recording.notes, ElementsAre(HasSubstr("only the interleaved one ran")));
}

TEST(Stopping, EndsOnPrecisionIfItCanAndOnTheCapIfNot) {
  Settings settings = only(RegimeChoice::both);
  settings.margin = 0.05;
  for (const RegimeRun& run : simulate({hot_gemm, hot_gemm}, settings).recording.regimes) {
    EXPECT_EQ(run.ending, Ending::precision);
  }
  settings.margin = 1e-5;
  const Result capped = simulate({hot_gemm, hot_gemm}, settings);
  for (const RegimeRun& run : capped.recording.regimes) EXPECT_EQ(run.ending, Ending::cap);
  EXPECT_LT(span_s(capped), 41);
}

TEST(Sustained, FourCasesEndWithinAMinuteEvenIfTheClockNeverSettles) {
  SimulatedGpu gpu(1, {.drift_per_s = 0.02});
  const Result result =
      run_on(gpu, {hot_gemm, cool_gemm, hot_gemm, cool_gemm}, only(RegimeChoice::sustained));
  EXPECT_LT(span_s(result), 54);
}

TEST(Sustained, MeasuresWholePeriodsAfterTheyHaveSettled) {
  const Result result = simulate({hot_gemm, cool_gemm}, only(RegimeChoice::sustained));
  std::map<std::tuple<std::size_t, int, Phase>, double> seconds;
  for (const Window& w : result.recording.windows) {
    seconds[{w.case_index, w.block, w.phase}] += w.timing.elapsed_s;
  }
  ASSERT_GE(result.measurements[0].blocks, 4);
  for (int block = 0; block < result.measurements[0].blocks; ++block) {
    for (const std::size_t index : {0, 1}) {
      EXPECT_NEAR((seconds[{index, block, Phase::measured}]), 1, 0.02);
      EXPECT_GT((seconds[{index, block, Phase::warmup}]), 0.97);
    }
  }
}

TEST(Sustained, FindsALoneKernelsSteadyClockAndEnergy) {
  const Measurement m = simulate({hot_gemm}, {}).measurements.at(0);
  const GpuModel model;
  const double call_s = hot_gemm.cycles / model.hot_clock_hz;
  EXPECT_NEAR(m.time_s->value / call_s, 1, 0.005);
  EXPECT_NEAR(m.cycles->value / hot_gemm.cycles, 1, 0.002);
  EXPECT_NEAR(m.power_w->value / model.limit_w, 1, 0.015);
  EXPECT_NEAR(m.energy_j->value / (model.limit_w * call_s), 1, 0.015);
}

TEST(Sustained, MeasuresCallsLongerThanAPeriod) {
  const KernelModel slow{.cycles = 4e9};
  const Result result = simulate({slow, {.cycles = 4.4e9}}, only(RegimeChoice::sustained));
  EXPECT_NEAR(result.comparisons[0].speedup->value, 1 / 1.1, 0.01);
  EXPECT_THAT(result.measurements[0].clock_sensitivity.reason(), HasSubstr("own clock"));
}

TEST(Interleaved, EveryBlockHoldsEachOf64CasesTwiceAtTheSameMeanPosition) {
  const Result result = simulate(std::vector(64, hot_gemm), only(RegimeChoice::interleaved, 1));
  std::map<std::pair<int, std::size_t>, std::vector<int>> positions;
  int count = 0;
  for (const Window& w : result.recording.windows) {
    if (w.phase == Phase::measured) positions[{w.block, w.case_index}].push_back(count++ % 128);
  }
  EXPECT_EQ(positions.size(), 64U * result.measurements[0].blocks);
  for (const auto& [key, at] : positions) {
    ASSERT_EQ(at.size(), 2U);
    EXPECT_EQ(at[0] + at[1], 127);
  }
}

TEST(Interleaved, KeepsTheStampOutOfTheTimeOfATinyCall) {
  // Flushed after every call, so that each window is one call of 2 µs and one stamp of 1 µs.
  FakeKernel tiny({.cycles = 3300, .draw = 0.1}, {.bytes = 64});
  SimulatedGpu gpu(1);
  const Result result = run_workloads(gpu, {&tiny}, only(RegimeChoice::interleaved, 0.05));
  EXPECT_EQ(result.recording.windows.back().calls, 1);
  EXPECT_NEAR(result.measurements[0].time_s->value, 2e-6, 0.01e-6);
  EXPECT_NEAR(result.measurements[0].cycles->value, 3300, 15);
}

TEST(Compare, AKernelIsTheSameAsItselfRightAfterHeavyLoad) {
  SimulatedGpu gpu(7);
  run_on(gpu, {KernelModel{.draw = 2}}, only(RegimeChoice::sustained, 10));
  const Result result = run_on(gpu, {cool_gemm, cool_gemm}, only(RegimeChoice::interleaved));
  EXPECT_EQ(result.comparisons[0].verdict, Verdict::same);
}

TEST(Compare, RanksCasesAlikeInWhateverOrderTheyAreGiven) {
  std::vector<double> factors{1, 1.02, 1.04};
  do {
    std::vector<KernelModel> kernels;
    for (const double factor : factors) kernels.push_back({.cycles = 2.2e6 * factor});
    for (const Comparison& c : simulate(kernels, only(RegimeChoice::interleaved)).comparisons) {
      EXPECT_EQ(c.verdict, factors[c.candidate] < factors[0] ? Verdict::faster : Verdict::slower);
    }
  } while (std::ranges::next_permutation(factors).found);
}

TEST(Measure, AVeryLowClockStillGivesAResultWithThatClock) {
  SimulatedGpu gpu(1, {.top_clock_hz = 210e6});
  const Measurement m = run_on(gpu, {hot_gemm}, {.budget_s = 14}).measurements.at(0);
  EXPECT_NEAR(m.clock_hz->value, 210e6, 1e3);
  EXPECT_NEAR(m.time_s->value, 2.2e6 / 210e6, 2e-5);
}

TEST(ClockSensitivity, TellsSmBoundFromMemoryBound) {
  const KernelModel stream{.cycles = 50e3, .memory_s = 220e-6, .draw = 0.4};
  const Result result = simulate({hot_gemm, stream}, only(RegimeChoice::sustained));
  EXPECT_NEAR(result.measurements[0].clock_sensitivity->value, 1, 0.05);
  EXPECT_NEAR(result.measurements[1].clock_sensitivity->value, 0, 0.05);
}

TEST(ClockSensitivity, IsUnknownIfTheClockBarelyMoves) {
  SimulatedGpu gpu(1, {.top_clock_hz = 1300e6});
  const Measurement m = run_on(gpu, {hot_gemm}, {.budget_s = 7}).measurements.at(0);
  ASSERT_FALSE(m.clock_sensitivity);
  EXPECT_THAT(m.clock_sensitivity.reason(), HasSubstr("10.0% is needed"));
}

}  // namespace
}  // namespace perclock::internal
