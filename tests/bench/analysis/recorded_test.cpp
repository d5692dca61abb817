// Real runs, analysed again. The expected values were measured without perclock: by
// Nsight Compute, by NVML, or by timing the same GEMM in a plain loop.

#include "bench/analysis/effects.hpp"
#include "bench/analysis/summary.hpp"
#include "bench/store/study_json.hpp"
#include "support/expect.hpp"
#include "support/runs.hpp"

namespace perclock::internal {
namespace {

TEST(RecordedH100, AGemmIsTheSameAsItselfAndTakesNsightComputesCycles) {
  const Result result = recorded("h100_self");
  EXPECT_EQ(result.comparisons.at(0).verdict, Verdict::same);
  EXPECT_NEAR(result.comparisons.at(0).cycle_speedup->value, 1, 0.0005);
  EXPECT_NEAR(result.measurements.at(0).cycles->value / 2.211e6, 1, 0.01);
  EXPECT_NEAR(result.measurements.at(0).efficiency->value, 0.9225, 0.005);
}

TEST(RecordedH100, ZerosWinOnlyWhenSustainedAndTheClockIsBlamed) {
  const Result result = recorded("h100_operands");
  EXPECT_FALSE(names_a_winner(find_comparison(result, 1, Regime::interleaved)->verdict));
  EXPECT_NEAR(find_comparison(result, 1, Regime::sustained)->speedup->value, 794.0 / 680, 0.03);
  EXPECT_THAT(finding_codes(result),
              testing::IsSupersetOf({"clock_explains_gap", "regimes_disagree", "operands_differ"}));
  EXPECT_THAT(summarise(result).front(),
              HasSubstr("faster than \"operands=normal\" when sustained"));
}

TEST(RecordedH100, AHotGemmFollowsTheClockAndDrawsAboutThePowerLimit) {
  const Result result = recorded("h100_operands");
  const Measurement& m = *find_measurement(result, 0, Regime::sustained);
  EXPECT_GT(m.clock_sensitivity->low, 0.8);
  EXPECT_NEAR(m.power_w->value / *result.recording.environment.device.power_limit_w, 1, 0.04);
  EXPECT_NEAR(m.energy_j->value / (m.power_w->value * m.time_s->value), 1, 0.01);
}

TEST(RecordedH100, AReadIgnoresTheClockAndStaysUnderTheDatasheetsBandwidth) {
  const Measurement m = recorded("h100_read").measurements.at(0);
  EXPECT_LT(m.clock_sensitivity->high, 0.4);
  EXPECT_THAT(m.bytes_per_s->value, AllOf(testing::Gt(2.8e12), testing::Lt(3.35e12)));
}

TEST(RecordedH100, LongCallsGetNoInterleavedWinner) {
  const Result result = recorded("h100_long_calls");
  EXPECT_EQ(result.comparisons.at(0).verdict, Verdict::unresolved);
  EXPECT_THAT(finding_codes(result), Contains("clock_not_shared"));
}

TEST(RecordedH200, ACallThatTakesExtraCyclesWidensTheIntervalAndLeavesTheValue) {
  const Comparison itself = recorded("h200_cycle_spike").comparisons.at(0);
  EXPECT_FALSE(names_a_winner(itself.verdict));
  EXPECT_NEAR(itself.cycle_speedup->value, 1, 0.0005);
  EXPECT_LT(itself.cycle_speedup->low, 1);
  EXPECT_GT(itself.cycle_speedup->high, 1);
}

std::vector<std::string> subjects(const Result& result, FindingCode code) {
  std::vector<std::string> names;
  for (const Finding& finding : result.findings) {
    if (finding.code == code) names.push_back(finding.subject);
  }
  return names;
}

TEST(RecordedH200, EachTrapIsBlamedOnItsOwnCaseAndNoneWins) {
  const Result result = recorded("h200_traps");
  EXPECT_THAT(subjects(result, FindingCode::escaped_stream), ElementsAre("side_stream"));
  EXPECT_THAT(subjects(result, FindingCode::host_bound), ElementsAre("sleeps", "waits"));
  EXPECT_THAT(subjects(result, FindingCode::no_work), ElementsAre("cached"));
  for (const Comparison& c : result.comparisons) EXPECT_FALSE(names_a_winner(c.verdict));
}

TEST(RecordedH200, AWarmInputIsCacheResidentAndOneStoreIsNot) {
  EXPECT_THAT(subjects(recorded("h200_warm"), FindingCode::cache_resident), ElementsAre("10 MB"));
}

TEST(RecordedH100, AnUnthrottledRunHasThePowerThatNvmlRead) {
  const Result result = recorded("h100_unthrottled");
  const Measurement& m = *find_measurement(result, 2, Regime::sustained);
  EXPECT_TRUE(holds(*m.power_w, 369));  // the readings in its turn were 363 to 372 W
  EXPECT_NEAR(m.energy_j->value / (369 * m.time_s->value), 1, 0.04);
  EXPECT_THAT(result.findings, IsEmpty());
}

TEST(RecordedH200, AGemmLosesToItselfInAFixedOrderAloneAndTheOrderIsBlamed) {
  const Study study = study_from_json(read_file("tests/fixtures/h200_order.json"));
  const Result& fixed = study.groups.at(0).result;
  EXPECT_EQ(fixed.comparisons.at(0).verdict, Verdict::slower);
  EXPECT_EQ(study.groups.at(1).result.comparisons.at(0).verdict, Verdict::same);
  EXPECT_THAT(fixed.findings.at(0).advice, HasSubstr("from when and for how long each case ran"));
  EXPECT_THAT(fixed.findings.at(1).message, HasSubstr("MHz from idle"));
}

TEST(RecordedH200, AGroupedGemmsWeightsMatterMostAndThroughTheClock) {
  const Effect largest =
      effects_in(study_from_json(read_file("tests/fixtures/h200_grouped.json")), 0).at(0);
  EXPECT_EQ(largest.key + "=" + largest.best, "b=zeros");
  EXPECT_NEAR(largest.speedup, 52.0 / 43.1, 0.03);
  EXPECT_NEAR(largest.cycle_speedup.value_or(0), 1, 0.01);
}

}  // namespace
}  // namespace perclock::internal
