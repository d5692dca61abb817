// NVML's energy counter, held against its power readings. Faults are planted in real recordings,
// whose GEMMs ran at the card's power limit, and in runs of the simulated GPU.

#include <cmath>
#include <filesystem>
#include <functional>
#include <numbers>

#include "bench/analysis/analyse.hpp"
#include "bench/analysis/blocks.hpp"
#include "bench/model/study_rows.hpp"
#include "bench/store/study_json.hpp"
#include "support/expect.hpp"
#include "support/runs.hpp"
#include "support/simulated_gpu.hpp"

namespace perclock::internal {
namespace {

using Damage = std::function<void(TelemetrySample&)>;

Result damaged(Recording recording, const Damage& damage) {
  Telemetry telemetry = *recording.telemetry;
  std::ranges::for_each(telemetry.samples, damage);
  recording.telemetry = telemetry;
  return analyse(std::move(recording));
}

Damage counter_is(const std::function<double(double time_s, double joules)>& wrong) {
  return
      [wrong](TelemetrySample& each) { each.energy_j = wrong(each.time_s, each.energy_j.value()); };
}

Damage counter_times(double factor) {
  return counter_is([factor](double /*time_s*/, double joules) { return factor * joules; });
}

void lose_the_counter(TelemetrySample& sample) { sample.energy_j.reset(); }

std::vector<Finding> about_energy(std::vector<Finding> findings) {
  std::erase_if(findings, [](const Finding& each) {
    return each.code != FindingCode::telemetry_disagrees || !each.evidence.contains("readings_w");
  });
  return findings;
}

const Measurement& sustained_case(const Result& result, std::size_t index = 0) {
  return *find_measurement(result, index, Regime::sustained);
}

void expect_the_power_limit(const Result& result) {
  const Measurement& m = sustained_case(result);
  EXPECT_NEAR(m.power_w->value / 700, 1, 0.03);
  EXPECT_NEAR(m.energy_j->value / (700 * m.time_s->value), 1, 0.03);
}

TEST(EnergyCounter, ThatIsTooLowOrTooHighGivesWayToTheReadings) {
  for (const char* name : {"h200_sustained", "h100_operands"}) {
    const Recording intact = recorded(name).recording;
    for (const double factor : {0.001, 0.57, 0.92, 1.08, 1000.0}) {
      SCOPED_TRACE(testing::Message() << name << " × " << factor);
      const Result result = damaged(intact, counter_times(factor));
      expect_the_power_limit(result);
      const std::vector<Finding> findings = about_energy(result.findings);
      ASSERT_EQ(findings.size(), 1);
      EXPECT_NEAR(findings[0].evidence.at("counter_w") / (700 * factor), 1, 0.03);
      EXPECT_NEAR(findings[0].evidence.at("readings_w") / 700, 1, 0.03);
    }
  }
}

TEST(EnergyCounter, ThatStopsWrapsResetsOrLeapsGivesWayToTheReadings) {
  const Recording intact = recorded("h200_sustained").recording;
  const BlockMean block = blocks_of(intact, 0, Regime::sustained).at(1);
  const double at_s = (start_s(block) + end_s(block)) / 2;
  const std::vector<std::pair<const char*, Damage>> faults{
      {"stood still", counter_times(0)},
      {"stood still", counter_is([&](double t, double j) { return t < at_s ? j : 1e4; })},
      {"ran backwards", counter_is([](double /*t*/, double j) { return std::fmod(j, 2000); })},
      {"ran backwards", counter_is([&](double t, double j) { return t < at_s ? j + 1e6 : j; })},
      {"ran backwards", counter_is([&](double t, double j) { return t < at_s ? j : j - 200; })},
      {"counter gave", counter_is([&](double t, double j) { return t < at_s ? j : j + 500; })}};
  for (const auto& [says, damage] : faults) {
    SCOPED_TRACE(says);
    const Result result = damaged(intact, damage);
    expect_the_power_limit(result);
    EXPECT_THAT(about_energy(result.findings),
                ElementsAre(testing::Field(&Finding::message, HasSubstr(says))));
  }
}

TEST(EnergyCounter, ThatIsMissingLeavesTheReadingsAndNoFinding) {
  const Result result = damaged(recorded("h200_sustained").recording, lose_the_counter);
  expect_the_power_limit(result);
  EXPECT_THAT(about_energy(result.findings), IsEmpty());
}

TEST(EnergyCounter, WithoutReadingsCountsOnlyInTheBlocksWhereItAdvanced) {
  const Recording intact = recorded("h200_sustained").recording;
  for (const std::optional<double> no_reading : {std::optional<double>(), std::optional(0.0)}) {
    const Recording alone =
        damaged(intact, [&](TelemetrySample& each) { each.power_w = no_reading; }).recording;
    const double at_s = end_s(blocks_of(alone, 0, Regime::sustained).at(1)) - 0.5;
    const Result slipped =
        damaged(alone, counter_is([&](double t, double j) { return t < at_s ? j : j - 400; }));
    expect_the_power_limit(slipped);
    EXPECT_THAT(about_energy(slipped.findings), IsEmpty());
    EXPECT_EQ(sustained_case(damaged(alone, counter_times(0))).energy_j.reason(),
              "the energy counter stood still");
  }
}

TEST(EnergyCounter, AtFaultInOneCaseIsUsedInNone) {
  const Recording intact = recorded("h100_operands").recording;
  const double at_s = end_s(blocks_of(intact, 1, Regime::sustained).at(0)) - 0.5;
  const Result reset =
      damaged(intact, counter_is([&](double t, double j) { return t < at_s ? j + 1e6 : j; }));
  EXPECT_EQ(about_energy(reset.findings).at(0).subject, "operands=zeros:0.9");
  EXPECT_EQ(sustained_case(reset, 0).power_w->value,
            sustained_case(damaged(intact, lose_the_counter), 0).power_w->value);
}

TEST(EnergyCounter, OfEveryRealRecordingAgreesWithTheReadingsAndGivesTheFigures) {
  int compared = 0;
  for (const auto& file : std::filesystem::directory_iterator("tests/fixtures")) {
    if (file.path().extension() != ".json") continue;
    SCOPED_TRACE(file.path());
    const Study saved = study_from_json(read_file(file.path()));
    for (const Group& group : saved.groups) {
      const Result& result = group.result;
      EXPECT_THAT(about_energy(result.findings), IsEmpty());
      const Result counter_alone =
          damaged(result.recording, [](TelemetrySample& each) { each.power_w.reset(); });
      for (const Measurement& m : result.measurements) {
        if (!m.power_w) continue;
        EXPECT_EQ(m.power_w->value, sustained_case(counter_alone, m.case_index).power_w->value);
        ++compared;
      }
    }
  }
  EXPECT_GE(compared, 8);
}

TEST(EnergyCounter, IsNamedInAStudyWhoseEarlierRunHasAWrongClockAlone) {
  SimulatedGpu gpu(1, {.nvml_clock_ratio = 1.1});
  Study study = study_of(run_on(gpu, {hot_gemm}, only(RegimeChoice::interleaved, 0.3)));
  const Recording later = run_on(gpu, {hot_gemm}, only(RegimeChoice::sustained)).recording;
  study.groups.push_back(study_of(damaged(later, counter_times(0.57))).groups.at(0));
  EXPECT_EQ(about_energy(findings_of(study)).size(), 1);
}

// A reading that is a mean over a second carries one case's power into the next case's turn.
TEST(PowerReadings, ThatLagGiveEachCaseItsOwnPower) {
  const GpuModel model{.power_average_s = 1};
  constexpr KernelModel light{.draw = 0.05};
  const double light_w = model.idle_w + light.draw * (model.limit_w - model.idle_w) *
                                            std::pow(model.top_clock_hz / model.hot_clock_hz, 3);
  // A call of 3 s is a whole turn, and is measured from its start.
  for (const double cycles : {light.cycles, 3 * model.top_clock_hz}) {
    Settings settings = only(RegimeChoice::sustained, 18);
    for (settings.seed = 0; settings.seed < 5; ++settings.seed) {
      SCOPED_TRACE(testing::Message() << cycles << " cycles, seed " << settings.seed);
      SimulatedGpu gpu(settings.seed, model);
      const Result intact =
          run_on(gpu, {hot_gemm, {.cycles = cycles, .draw = light.draw}}, settings);
      EXPECT_THAT(about_energy(intact.findings), IsEmpty());
      const Result result = damaged(intact.recording, counter_times(0.57));
      expect_the_power_limit(result);
      EXPECT_NEAR(sustained_case(result, 1).power_w->value / light_w, 1, 0.005);
    }
  }
}

// Readings of a power that swings by 60%, ten times a second, can sit off its mean for seconds.
TEST(PowerReadings, ThatScatterDoNotOverruleTheCounter) {
  const Recording steady = simulate({hot_gemm}, only(RegimeChoice::sustained, 10)).recording;
  const auto scattered = [](TelemetrySample& each) {
    const double reading = std::floor(each.time_s / 0.1 + 1e-6);
    each.power_w = 700 * (1.08 + 0.6 * std::sin(2 * std::numbers::pi * 0.3 * reading));
  };
  const Result result = damaged(steady, scattered);
  EXPECT_THAT(about_energy(result.findings), IsEmpty());
  expect_the_power_limit(result);
  EXPECT_EQ(about_energy(damaged(result.recording, counter_times(0.57)).findings).size(), 1);
}

}  // namespace
}  // namespace perclock::internal
