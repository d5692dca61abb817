// Separate runs on simulated GPUs, whose truth is known.

#include "tools/diff/diff.hpp"

#include <limits>

#include "bench/analysis/analyse.hpp"
#include "support/expect.hpp"
#include "support/runs.hpp"
#include "support/simulated_gpu.hpp"
#include "tools/diff/regression_check.hpp"

namespace perclock::internal {
namespace {

constexpr Settings sustained_run = only(RegimeChoice::sustained, 10);
constexpr KernelModel matvec{.cycles = 50e3, .memory_s = 100e-6, .draw = 0.4};

Study run_of(const KernelModel& kernel, std::uint64_t seed, const GpuModel& model = {},
             const Settings& settings = sustained_run) {
  SimulatedGpu gpu(seed, model);
  return study_of(run_on(gpu, {kernel}, settings));
}

Recording& recording_of(Study& study) { return study.groups[0].result.recording; }

// Of the same model, and with a clock that is 5% lower.
Study on_a_slower_card(const KernelModel& kernel) {
  Study study = run_of(kernel, 2, {.hot_clock_hz = 1360e6 / 1.05});
  recording_of(study).environment.device.uuid = std::string("GPU-1");
  return study;
}

Diff diff_of(const Study& before, const Study& after, const DiffRules& rules = {}) {
  return diff_runs(times_of(before, "old"), times_of(after, "new"), rules);
}

CaseDiff case_of(const Study& before, const Study& after, const DiffRules& rules = {}) {
  return diff_of(before, after, rules).cases.at(0);
}

TEST(Diff, UnchangedCodePassesAndTwoPercentMoreCyclesFail) {
  const Study before = run_of(hot_gemm, 0);
  for (int seed = 1; seed <= 10; ++seed) {
    EXPECT_TRUE(diff_of(before, run_of(hot_gemm, seed)).passes()) << seed;
    const CaseDiff slower = case_of(before, run_of({.cycles = 1.02 * hot_gemm.cycles}, seed));
    EXPECT_TRUE(slower.fails) << seed;
    EXPECT_EQ(slower.cause, Cause::code);
  }
}

TEST(Diff, OnOneCardCodeThatDrawsMorePowerIsSlowerCode) {
  const Study cooler = run_of({.draw = draw_for_clock_ratio(1.04)}, 1);
  const CaseDiff found = case_of(cooler, run_of(hot_gemm, 2));
  EXPECT_EQ(found.change, Change::slower);
  EXPECT_EQ(found.judged_by, Basis::time);
  EXPECT_THAT(found.explanation, HasSubstr("draws more power"));
  EXPECT_EQ(case_of(run_of(hot_gemm, 2), cooler).change, Change::faster);
}

TEST(Diff, AcrossCardsSmBoundWorkIsJudgedByCycles) {
  const Study before = run_of(hot_gemm, 1);
  const CaseDiff same = case_of(before, on_a_slower_card(hot_gemm));
  EXPECT_EQ(same.change, Change::same);
  EXPECT_EQ(same.cause, Cause::clock);
  EXPECT_NEAR(*same.clock_ratio, 1 / 1.05, 0.01);

  // The faster card hides this one's cost in time.
  const CaseDiff slower =
      case_of(on_a_slower_card(hot_gemm), run_of({.cycles = 1.02 * hot_gemm.cycles}, 1));
  EXPECT_GT(slower.speedup->value, 1);
  EXPECT_TRUE(slower.fails);
}

TEST(Diff, AcrossCardsMemoryBoundWorkIsJudgedByTime) {
  const Study before = run_of(matvec, 1);
  Study after = run_of(matvec, 2, {.top_clock_hz = 1900e6, .hot_clock_hz = 1500e6});
  recording_of(after).environment.device.uuid = std::string("GPU-1");
  const CaseDiff same = case_of(before, after);
  EXPECT_LT(same.cycle_speedup->high, 0.95);
  EXPECT_EQ(same.change, Change::same);
  EXPECT_EQ(same.judged_by, Basis::time);

  KernelModel slower = matvec;
  slower.memory_s *= 1.08;
  EXPECT_TRUE(case_of(before, on_a_slower_card(slower)).fails);
}

TEST(Diff, AnotherPowerLimitOrHeatCountsAsAnotherClock) {
  const Study before = run_of(hot_gemm, 1);
  const Study slow = run_of(hot_gemm, 2, {.hot_clock_hz = 1200e6});
  EXPECT_TRUE(case_of(before, slow).fails);

  Study limited = slow;
  recording_of(limited).environment.device.power_limit_w = 500.0;
  EXPECT_EQ(case_of(before, limited).cause, Cause::clock);

  Study hot = slow;
  recording_of(hot).telemetry = Telemetry{.samples = {{.event_reasons = 0x20}}};
  EXPECT_EQ(case_of(before, hot).cause, Cause::clock);
}

TEST(Diff, WithoutASensitivityAnotherCardIsJudgedByTime) {
  const Settings brief = only(RegimeChoice::interleaved, 0.1);
  const CaseDiff found = case_of(run_of(hot_gemm, 1, {}, brief),
                                 run_of({.cycles = 1.5 * hot_gemm.cycles}, 2, {}, brief));
  EXPECT_EQ(found.judged_by, Basis::time);
  EXPECT_THAT(found.explanation, HasSubstr("not known to be SM-bound"));
}

TEST(Diff, ATimeThatOnlyAnotherCardsClockMovedIsNotBlamedOnTheCode) {
  Study before = run_of(hot_gemm, 1);
  Study after = run_of(hot_gemm, 2, {.hot_clock_hz = 1360e6 / 1.1});
  recording_of(after).environment.device.uuid = std::string("GPU-1");
  for (Study* const each : {&before, &after})
    each->groups[0].result.measurements.at(0).clock_sensitivity = Unknown{"no heater"};
  const CaseDiff found = case_of(before, after);
  EXPECT_EQ(found.change, Change::slower);
  EXPECT_EQ(found.cause, Cause::clock);
}

// A call takes 85 µs at 1360 MHz in the SMs, and waits 15 µs for memory at any clock.
TEST(Diff, CyclesSpentWaitingForMemoryAreNotBlamedOnTheCode) {
  const auto at_clock = [](double clock_hz, double work, const char* uuid) {
    const double time_s = 85e-6 * work * 1360e6 / clock_hz + 15e-6;
    const auto exactly = [](double x) { return Estimate{x, x, x}; };
    const TimedCase timed{.way = Regime::sustained,
                          .device = {.kind = DeviceKind::cuda, .uuid = std::string(uuid)},
                          .time_s = exactly(time_s),
                          .cycles = exactly(time_s * clock_hz),
                          .clock_sensitivity = Estimate{0.85, 0.84, 0.86}};
    return RunTimes{.cases = {{"kernel", {timed}}}};
  };
  const RunTimes before = at_clock(1360e6, 1, "GPU-0");
  EXPECT_EQ(diff_runs(before, at_clock(1500e6, 1, "GPU-1"), {}).cases[0].change, Change::same);
  EXPECT_EQ(diff_runs(before, at_clock(1200e6, 1.02, "GPU-1"), {}).cases[0].change, Change::slower);
}

TEST(Diff, CyclesConfirmATimeWhoseLevelWanders) {
  const Study before = study_of(recorded("h100_long_calls"));
  Recording slower = before.groups[0].result.recording;
  for (Window& each : slower.windows) {
    each.timing.elapsed_s *= 1.06;
    if (each.timing.cycles) *each.timing.cycles *= 1.06;
  }
  const CaseDiff found = case_of(before, study_of(analyse(slower)));
  EXPECT_GT(found.speedup->high, 1);
  EXPECT_EQ(found.change, Change::slower);
}

// At 1 GHz on one card. The intervals reach this share of the figure to each side.
TimedCase timed_at(Regime regime, double time_s, double time_noise, double cycle_noise) {
  const auto around = [](double x, double noise) {
    return Estimate{x, x / (1 + noise), x * (1 + noise)};
  };
  return {.way = regime,
          .device = {.kind = DeviceKind::cuda, .uuid = std::string("GPU-0")},
          .time_s = around(time_s, time_noise),
          .cycles = around(time_s * 1e9, cycle_noise)};
}

TimedCase sustained_at(double time_s, double noise) {
  return timed_at(Regime::sustained, time_s, noise, noise);
}

TimedCase interleaved_at(double time_s, double noise) {
  return timed_at(Regime::interleaved, time_s, noise, noise);
}

Diff diff_of_times(const std::vector<TimedCase>& before, const std::vector<TimedCase>& after,
                   const DiffRules& rules = {}) {
  return diff_runs({.cases = {{"kernel", before}}}, {.cases = {{"kernel", after}}}, rules);
}

TEST(Diff, InterleavedFiguresDecideWhereTheSustainedOnesAreTooNoisy) {
  const std::vector before{sustained_at(1, 0.28), interleaved_at(1, 0.002)};
  for (const double sustained_s : {0.9, 1.0, 1.3}) {
    const Diff diff =
        diff_of_times(before, {sustained_at(sustained_s, 0.41), interleaved_at(1.3, 0.002)});
    EXPECT_FALSE(diff.passes());
    EXPECT_EQ(diff.cases[0].change, Change::slower);
    EXPECT_EQ(diff.cases[0].regime, Regime::interleaved);
    EXPECT_THAT(diff.cases[0].explanation, HasSubstr("too noisy when sustained"));
  }
  EXPECT_TRUE(diff_of_times(before, {sustained_at(1.1, 0.41), interleaved_at(1, 0.002)}).passes());
}

TEST(Diff, InterleavedFiguresShowOnlyASlowdownThatTheSustainedOnesDoNotRuleOut) {
  const auto change = [](double sustained_noise, double interleaved_s) {
    return diff_of_times({sustained_at(1, sustained_noise), interleaved_at(1, 0.002)},
                         {sustained_at(1, sustained_noise), interleaved_at(interleaved_s, 0.002)})
        .cases[0]
        .change;
  };
  EXPECT_EQ(change(0.06, 1.07), Change::slower);
  EXPECT_EQ(change(0.002, 1.07), Change::same);
  EXPECT_EQ(change(0.03, 1.3), Change::same);
}

TEST(Diff, RunsTooNoisyToShowARegressionDoNotPass) {
  for (const double time_s : {0.9, 1.0, 1.3}) {
    const Diff diff = diff_of_times({sustained_at(1, 0.41)}, {sustained_at(time_s, 0.41)});
    EXPECT_EQ(diff.cases[0].change, Change::inconclusive) << time_s;
    EXPECT_FALSE(diff.passes()) << time_s;
  }
  const auto change = [](double time_s, double noise, const DiffRules& rules = {}) {
    return diff_of_times({sustained_at(1, noise)}, {sustained_at(time_s, noise)}, rules)
        .cases[0]
        .change;
  };
  EXPECT_EQ(change(1, 0.05), Change::same);
  EXPECT_EQ(change(0.3, 0.41), Change::faster);
  EXPECT_EQ(change(3, 0.41), Change::slower);
  EXPECT_EQ(change(1, 0.2, {.margin = 0.25}), Change::same);
}

TEST(Diff, SteadyCyclesClearAWanderingTimeOnlyWhereTheClockIsNotTheCodes) {
  const auto passes = [](Regime regime, double cycles) {
    TimedCase after = timed_at(regime, 1, 0.2, 0.003);
    after.cycles = timed_at(regime, cycles, 0.2, 0.003).cycles;
    return diff_of_times({timed_at(regime, 1, 0.2, 0.003)}, {after}).passes();
  };
  EXPECT_TRUE(passes(Regime::interleaved, 1));
  EXPECT_FALSE(passes(Regime::interleaved, 1.3));
  EXPECT_FALSE(passes(Regime::sustained, 1));
}

TEST(Diff, ANoisyCaseMayBeAllowedButNotIfItIsTheOnlyCase) {
  const DiffRules allowed{.allowed = {Allowance::inconclusive}};
  RunTimes run{.cases = {{"noisy", {sustained_at(1, 0.41)}}}};
  EXPECT_FALSE(diff_runs(run, run, allowed).passes());
  run.cases.push_back({"steady", {sustained_at(1, 0.002)}});
  EXPECT_FALSE(diff_runs(run, run, {}).passes());
  EXPECT_TRUE(diff_runs(run, run, allowed).passes());
}

TEST(Diff, AFigureWithoutAnIntervalIsMissing) {
  const Study before = run_of(hot_gemm, 1);
  Study after = before;
  constexpr double endless = std::numeric_limits<double>::infinity();
  after.groups[0].result.measurements.at(0).time_s = Estimate{1, -endless, endless};
  EXPECT_EQ(case_of(before, after).change, Change::missing);
}

TEST(Diff, ANeighbourIsNamedEvenWhereNothingChanged) {
  const Study after = run_of(hot_gemm, 1);
  Study before = after;
  before.groups[0].result.findings.push_back({FindingCode::shared_device});
  EXPECT_EQ(case_of(before, after).explanation, "Another process used the GPU in the old run.");
}

// The two cases of a recorded run, each as if it had run alone.
TEST(Diff, OperandsAloneAreBlamedOnTheOperands) {
  Study sparse = study_of(recorded("h100_operands"));
  const Study normal = sparse;
  std::swap(sparse.experiments[0].cases[0].name, sparse.experiments[0].cases[1].name);
  std::swap(recording_of(sparse).cases[0].name, recording_of(sparse).cases[1].name);
  const Diff diff = diff_of(sparse, normal);
  EXPECT_TRUE(diff.passes());
  for (const CaseDiff& each : diff.cases) {
    EXPECT_EQ(each.cause, Cause::operands);
    EXPECT_GT(std::abs(std::log(each.speedup->value)), 0.1);
  }
}

TEST(Diff, TheMarginAndTheSpreadCanBeSet) {
  const Study before = run_of(matvec, 1);
  KernelModel slower = matvec;
  slower.memory_s *= 1.03;
  const Study after = run_of(slower, 2);
  EXPECT_EQ(case_of(before, after).change, Change::slower);
  EXPECT_EQ(case_of(before, after, {.margin = 0.05}).change, Change::same);
  EXPECT_EQ(case_of(before, after, {.spread = 0.05}).change, Change::unresolved);
}

TEST(Diff, WhatCannotBeJudgedFailsUnlessItIsAllowed) {
  const Study before = study_of(recorded("h100_self"));
  const auto expect_needs = [&](const Study& after, Allowance needed) {
    EXPECT_FALSE(diff_of(before, after).passes()) << name_of(needed);
    for (const Allowance each : {Allowance::missing, Allowance::incomplete, Allowance::unlike})
      EXPECT_EQ(diff_of(before, after, {.allowed = {each}}).passes(), each == needed)
          << name_of(needed);
  };
  Study renamed = before;
  renamed.experiments[0].cases[1].name = recording_of(renamed).cases[1].name = "other";
  expect_needs(renamed, Allowance::missing);
  EXPECT_EQ(diff_of(before, renamed).cases.at(2).change, Change::added);

  Study stopped = before;
  stopped.stop = Stop{.message = "interrupted"};
  expect_needs(stopped, Allowance::incomplete);

  Study elsewhere = before;
  recording_of(elsewhere).environment.device.name = "NVIDIA H200";
  expect_needs(elsewhere, Allowance::unlike);

  Study larger = before;
  recording_of(larger).cases[0].description.flops = 1e15;
  expect_needs(larger, Allowance::unlike);

  Study waiting = before;
  recording_of(waiting).cases[0].launch = Launch::direct;
  expect_needs(waiting, Allowance::unlike);

  const Study read = study_of(recorded("h100_read"));
  Study less = read;
  recording_of(less).cases[0].description.bytes = 1000;
  EXPECT_EQ(case_of(read, less).change, Change::unlike);
}

TEST(Diff, ACaseThatARunNeverReachedIsMissingForThatReason) {
  const Study before = study_of(recorded("h100_self"));
  Study stopped = before;
  stopped.groups.clear();
  stopped.stop = Stop{.message = "interrupted"};
  const Diff diff = diff_of(before, stopped);
  EXPECT_EQ(diff.cases.at(0).change, Change::missing);
  EXPECT_EQ(diff.cases.at(0).explanation, "The new run ended before measuring it.");
}

TEST(Diff, NothingAllowsAWrongOutputOrACheckThatJudgedNoCase) {
  const DiffRules all{.allowed = {Allowance::missing, Allowance::incomplete, Allowance::unlike}};
  const Study before = study_of(recorded("h100_self"));
  Study wrong = before;
  recording_of(wrong).cases[1].check.wrong = 1;
  EXPECT_FALSE(diff_of(before, wrong, all).passes());
  EXPECT_EQ(diff_of(before, wrong, all).cases[1].change, Change::wrong);
  EXPECT_THAT(diff_of(before, study_of(recorded("h100_read")), all).objections,
              ElementsAre("No case was measured in both runs."));
}

}  // namespace
}  // namespace perclock::internal
