#include "bench/analysis/analyse.hpp"
#include "support/expect.hpp"
#include "support/runs.hpp"
#include "support/simulated_gpu.hpp"

namespace perclock::internal {
namespace {

constexpr Settings both = only(RegimeChoice::both);
constexpr Settings sustained = only(RegimeChoice::sustained);
constexpr Settings quick = only(RegimeChoice::interleaved, 0.3);

TEST(Compare, BlamesTheClockWhenOnlyPowerDiffers) {
  const Result result = simulate({hot_gemm, cool_gemm}, both);
  EXPECT_EQ(find_comparison(result, 1, Regime::interleaved)->verdict, Verdict::same);
  const Comparison& c = *find_comparison(result, 1, Regime::sustained);
  EXPECT_EQ(c.verdict, Verdict::faster);
  EXPECT_NEAR(c.cycle_speedup->value, 1, 0.003);
  EXPECT_NEAR(c.speedup->value, c.cycle_speedup->value * c.clock_ratio->value, 1e-12);
  EXPECT_THAT(finding_codes(result),
              AllOf(Contains("clock_explains_gap"), Contains("regimes_disagree")));
}

TEST(Compare, BlamesTheClockForCallsTooLongToHaveASensitivity) {
  const KernelModel zeros{.cycles = 67.3e6, .draw = draw_for_clock_ratio(1.2)};
  const Result result = simulate({{.cycles = 68.5e6}, zeros}, sustained);
  EXPECT_FALSE(result.measurements[0].clock_sensitivity);
  EXPECT_THAT(finding_codes(result), Contains("clock_explains_gap"));
}

TEST(Compare, RaisesNothingWhenOnlyCyclesDiffer) {
  EXPECT_THAT(finding_codes(simulate({hot_gemm, {.cycles = 2e6}}, both)), IsEmpty());
}

TEST(Compare, DoesNotBlameTheClockForMemoryBoundWorkThatHappensToTakeEqualCycles) {
  const KernelModel slow{.cycles = 50e3, .memory_s = 220e-6};
  const KernelModel fast{.cycles = 50e3, .memory_s = 200e-6, .draw = draw_for_clock_ratio(1.1)};
  const Result result = simulate({slow, fast}, sustained);
  EXPECT_EQ(result.comparisons[0].verdict, Verdict::faster);
  EXPECT_NEAR(result.comparisons[0].cycle_speedup->value, 1, 0.01);
  EXPECT_THAT(finding_codes(result), Not(Contains("clock_explains_gap")));
}

TEST(ClockNotShared, LongCallsGetTimesAndCyclesButNoInterleavedWinner) {
  const Result result = simulate({{.cycles = 17e6}, {.cycles = 15e6}}, both);
  const Comparison& c = *find_comparison(result, 1, Regime::interleaved);
  EXPECT_EQ(c.verdict, Verdict::unresolved);
  EXPECT_NEAR(c.cycle_speedup->value, 17.0 / 15, 0.005);
  EXPECT_EQ(find_comparison(result, 1, Regime::sustained)->verdict, Verdict::faster);
  EXPECT_THAT(finding_codes(result), ElementsAre("clock_not_shared"));
}

TEST(ClockNotShared, AGapInClockAloneNamesNoWinnerButALargerOneInCyclesDoes) {
  for (const double cycles : {2.2e6, 1.1e6}) {
    Recording recording = simulate({hot_gemm, {.cycles = cycles}}, quick).recording;
    for (Window& window : recording.windows) {
      if (window.case_index == 1) window.timing.elapsed_s /= 1.05;
    }
    const Result result = analyse(recording);
    EXPECT_THAT(finding_codes(result), Contains("clock_not_shared"));
    EXPECT_EQ(result.comparisons[0].verdict,
              cycles == 2.2e6 ? Verdict::unresolved : Verdict::faster);
  }
}

TEST(ClockNotShared, AClockGapInsideTheMarginCannotTipTheVerdict) {
  Recording recording =
      simulate({{.cycles = 2.2066e6, .draw = 0.1}, {.cycles = 2.2e6, .draw = 0.1}}, quick)
          .recording;
  for (Window& window : recording.windows) {
    if (window.case_index == 1) window.timing.elapsed_s /= 1.0045;
  }
  const Result result = analyse(recording);
  EXPECT_GT(result.comparisons[0].speedup->low, 1.005);
  EXPECT_EQ(result.comparisons[0].verdict, Verdict::unresolved);
  EXPECT_THAT(finding_codes(result), ElementsAre("clock_not_shared"));
}

TEST(HostBound, AGpuThatRestsWhileBlockedIsNotCalledSustainedInSilence) {
  SimulatedGpu gpu(1);
  gpu.host_s_per_call = 10e-6;
  Settings gated = only(RegimeChoice::sustained, 7);
  gated.launch = Launch::gated;
  const Result result = run_on(gpu, {KernelModel{.cycles = 16e3}}, gated);
  EXPECT_THAT(finding_codes(result), Contains("host_bound"));
  EXPECT_FALSE(result.measurements[0].energy_j);
}

TEST(HostBound, ABlockingKernelThatTimedOutLeavesNoVerdict) {
  Recording recording = simulate({hot_gemm, {.cycles = 2e6}}, quick).recording;
  recording.windows.back().timing.gate_timed_out = true;
  const Result result = analyse(recording);
  EXPECT_EQ(result.comparisons[0].verdict, Verdict::unresolved);
  EXPECT_THAT(finding_codes(result), ElementsAre("host_bound"));
}

TEST(NotSettled, IsRaisedWhileThePeriodMeansStillMove) {
  SimulatedGpu gpu(1, {.heat_effect = 0.2, .heat_lag_s = 4});
  EXPECT_THAT(finding_codes(run_on(gpu, {hot_gemm}, only(RegimeChoice::sustained, 7))),
              Contains("not_settled"));
}

TEST(FixedClock, AtTheAdvisedClockThePowerGapVanishesAndEveryWindowPasses) {
  const Result free_running = simulate({hot_gemm, cool_gemm}, sustained);
  const int mhz = free_running.fixed_clock->clock_mhz;
  // Under the hot kernel's mean clock by about the depth of the cycle.
  EXPECT_THAT(mhz, AllOf(testing::Gt(1360 * 0.88), testing::Lt(1360 * 0.97)));
  EXPECT_THAT(free_running.fixed_clock->lock_command,
              testing::EndsWith("-lgc " + std::to_string(mhz) + "," + std::to_string(mhz)));

  Settings expecting = both;
  expecting.expect_clock_hz = mhz * 1e6;
  SimulatedGpu locked(2, {.top_clock_hz = mhz * 1e6});
  const Result controlled = run_on(locked, {hot_gemm, cool_gemm}, expecting);
  for (const Comparison& c : controlled.comparisons) EXPECT_EQ(c.verdict, Verdict::same);
  EXPECT_THAT(finding_codes(controlled), IsEmpty());
}

TEST(FixedClock, ALockThatOneCaseCannotHoldIsBlamedOnThatCase) {
  Settings expecting = sustained;
  expecting.expect_clock_hz = 1500e6;
  SimulatedGpu locked(2, {.top_clock_hz = 1500e6});
  const Result result = run_on(locked, {hot_gemm, cool_gemm}, expecting);
  std::vector<std::string> blamed;
  for (const Finding& finding : result.findings) {
    if (finding.evidence.contains("missed_windows")) blamed.push_back(finding.subject);
  }
  EXPECT_THAT(blamed, ElementsAre("a"));
}

TEST(FixedClock, IsOneThatTheCardOffersAndNamesTheBoardUnderMig) {
  Recording recording = simulate({hot_gemm}, sustained).recording;
  recording.environment.device.lockable_clocks_mhz = std::vector{1980, 1400, 1111, 900};
  recording.environment.device.uuid = std::string("MIG-1234");
  EXPECT_EQ(analyse(recording).fixed_clock->lock_command,
            "sudo nvidia-smi -i 00000000:01:00.0 -lgc 1111,1111");
}

TEST(TelemetryDisagrees, IsRaisedBeyondTwoPercentAndLeavesTheCountedClockAlone) {
  SimulatedGpu slightly_off(1, {.nvml_clock_ratio = 1.015});
  SimulatedGpu far_off(1, {.nvml_clock_ratio = 1.1});
  const Result fine = run_on(slightly_off, {hot_gemm}, sustained);
  const Result flagged = run_on(far_off, {hot_gemm}, sustained);
  EXPECT_THAT(finding_codes(fine), IsEmpty());
  EXPECT_THAT(finding_codes(flagged), ElementsAre("telemetry_disagrees"));
  EXPECT_EQ(flagged.measurements[0].clock_hz->value, fine.measurements[0].clock_hz->value);
}

TEST(SharedDevice, IsRaisedByAnotherProcess) {
  SimulatedGpu gpu(1, {.other_processes = 1});
  EXPECT_THAT(finding_codes(run_on(gpu, {hot_gemm}, quick)), ElementsAre("shared_device"));
}

TEST(Energy, IsUnknownWithNvmlsReasonWhereNeitherSourceIsSupported) {
  Recording recording = simulate({hot_gemm}, sustained).recording;
  Telemetry telemetry = *recording.telemetry;
  for (TelemetrySample& sample : telemetry.samples) sample.energy_j = sample.power_w = {};
  telemetry.unknown["energy_j"] = "Not Supported";
  recording.telemetry = telemetry;
  const Measurement m = analyse(recording).measurements[0];
  ASSERT_FALSE(m.energy_j);
  EXPECT_EQ(m.energy_j.reason(), "Not Supported");
  EXPECT_TRUE(m.nvml_clock_hz);
}

}  // namespace
}  // namespace perclock::internal
