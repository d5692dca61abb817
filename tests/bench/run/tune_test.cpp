#include <map>

#include "bench/analysis/study_summary.hpp"
#include "bench/analysis/tuning.hpp"
#include "support/expect.hpp"
#include "support/simulated_gpu.hpp"
#include "support/simulated_study.hpp"

namespace perclock::internal {
namespace {

using Field = std::vector<std::pair<std::string, KernelModel>>;

constexpr KernelModel holding(double cycles, double clock_ratio) {
  return {.cycles = cycles, .draw = draw_for_clock_ratio(clock_ratio)};
}

Study tuned(Device& gpu, const Field& field, Objective objective = Objective::time) {
  Axis axis{"workload"};
  for (const auto& [name, model] : field) axis.values.push_back(name);
  StudyRequest request = simulated_study(Job::tune, gpu, {axis}, [&](const std::string& name) {
    if (name.starts_with("broken")) throw InputError("it does not compile");
    return FakeCase{.model = std::ranges::find(field, name, &Field::value_type::first)->second,
                    .is_wrong = name == "wrong"};
  });
  request.objective = objective;
  return run_study(request);
}

std::string best_of(const Study& study) {
  const std::optional<Pick> pick = pick_of(study);
  return pick ? pick->best.its_case->name : "no pick";
}

TEST(Tune, PicksTheFastestSustainedNotTheFewestCyclesInEitherOrder) {
  Field field{{"first", holding(2.2e6, 1)},
              {"frugal", holding(2.15e6, 1.01)},
              {"hot", holding(2.08e6, 0.95)},
              {"equal cycles", holding(2.15e6, 0.96)},
              {"slow", holding(2.6e6, 1)}};
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    SimulatedGpu gpu(seed);
    const Study study = tuned(gpu, field);
    EXPECT_EQ(ranking_of(study, screening).at(0).row.planned->name, "hot");
    EXPECT_EQ(best_of(study), "frugal");
    EXPECT_THAT(members_of(study).at(1), Not(HasSubstr("slow")));
    std::ranges::reverse(field);
  }
}

TEST(Tune, GivesTheGainOverTheFirstCandidateFromFreshMeasurements) {
  SimulatedGpu gpu(1);
  const Study study = tuned(gpu, {{"a", {.cycles = 2.06e6}}, {"b", {.cycles = 2e6}}});
  EXPECT_THAT(members_of(study), ElementsAre("a b", "b a", "a b"));
  EXPECT_THAT(summarise(study),
              ElementsAre(HasSubstr("the pick is \"b\""),
                          testing::ContainsRegex(
                              R"(afresh when sustained, it is (2\.[6-9]|3\.[0-4])% faster than )"
                              R"(the first candidate, "a")")));
}

TEST(Tune, DropsCandidatesThatFailAmongFiftyAndEndsInAMinuteAndAHalf) {
  Field field;
  for (int i = 0; i < 50; ++i) {
    field.emplace_back(
        (i % 7 == 0 ? "broken " : "") + std::to_string(i),
        KernelModel{.cycles = 1e6 * (1 + 0.01 * std::abs(i - 30) + (i == 30 ? 0 : 0.02))});
  }
  field.emplace_back("wrong", KernelModel{.cycles = 1e5});
  SimulatedGpu gpu(1);
  const Study study = tuned(gpu, field);
  EXPECT_EQ(best_of(study), "30");
  EXPECT_EQ(study.failures.size(), 9U);
  EXPECT_LT(gpu.now_s(), 90);
}

TEST(Tune, EnergyCanPreferASlowerKernel) {
  // The second is far under the power limit, at the top clock.
  const Field field{{"quick", {.cycles = 2e6, .draw = 0.55}},
                    {"cool", {.cycles = 2.14e6, .draw = 0.3}}};
  SimulatedGpu gpu(1);
  EXPECT_EQ(best_of(tuned(gpu, field)), "quick");
  const Study study = tuned(gpu, field, Objective::energy);
  EXPECT_EQ(best_of(study), "cool");
  EXPECT_THAT(summarise(study), Contains(HasSubstr("less energy")));
}

TEST(Tune, TheFirstCandidateKeepsATie) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    SimulatedGpu gpu(seed, {.cycle = 0});
    EXPECT_EQ(
        best_of(tuned(gpu, {{"first", {.draw = 0.3}}, {"twin", {.cycles = 2.199e6, .draw = 0.3}}})),
        "first")
        << seed;
  }
}

TEST(Tune, AWinnerThatWasOnlyLuckyIsOverturned) {
  SimulatedGpu gpu(1);
  int builds = 0;
  const Study study = run_study(simulated_study(
      Job::tune, gpu, {{"workload", {"steady", "lucky"}}}, [&](const std::string& name) {
        if (name == "steady") return FakeCase{{.cycles = 2e6}};
        return FakeCase{{.cycles = ++builds <= 2 ? 1.95e6 : 2.1e6}};
      }));
  EXPECT_EQ(best_of(study), "steady");
  EXPECT_THAT(summarise(study), Contains(HasSubstr("the other had led")));
}

TEST(Tune, AWinnerThatFailsLateGivesWayToTheRunnerUp) {
  SimulatedGpu gpu(1);
  int builds = 0;
  const Study study = run_study(simulated_study(
      Job::tune, gpu, {{"workload", {"first", "second", "flaky"}}}, [&](const std::string& name) {
        if (name == "flaky" && ++builds == 3) throw InputError("it broke");
        return FakeCase{{.cycles = name == "first" ? 3e6 : 2e6 + 4e4 * (name == "second")}};
      }));
  EXPECT_EQ(best_of(study), "second");
}

TEST(Tune, HasNoPickIfAllFailAndNeedsNoRivalForOneThatIsLeft) {
  SimulatedGpu gpu(1);
  EXPECT_EQ(best_of(tuned(gpu, {{"broken 1", {}}, {"broken 2", {}}})), "no pick");
  EXPECT_EQ(best_of(tuned(gpu, {{"broken", {}}, {"left", {}}})), "left");
}

}  // namespace
}  // namespace perclock::internal
