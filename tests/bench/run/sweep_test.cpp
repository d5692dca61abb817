#include "bench/analysis/effects.hpp"
#include "bench/analysis/lookup.hpp"
#include "bench/analysis/study_summary.hpp"
#include "bench/model/study_rows.hpp"
#include "bench/report/terminal.hpp"
#include "bench/run/grouping.hpp"
#include "bench/store/study_json.hpp"
#include "support/expect.hpp"
#include "support/simulated_gpu.hpp"
#include "support/simulated_study.hpp"

namespace perclock::internal {
namespace {

constexpr Settings quick = only(RegimeChoice::interleaved, 2);

FakeCase the_gemm(const std::string& /*name*/) { return {hot_gemm}; }

bool has(const std::string& name, const char* term) { return name.find(term) != std::string::npos; }

double time_s(const Study& study, const char* name) {
  return distinct_rows_of(study)[look_up_measurement(study, {name})].measurement->time_s->value;
}

class Sweep : public testing::Test {
 protected:
  StudyRequest numbered(int cases, const KernelOf& kernel_of, const Settings& settings = quick) {
    return simulated_study(Job::sweep, gpu_, {{"workload", numbers(cases)}}, kernel_of, settings);
  }

  SimulatedGpu gpu_{1};
};

TEST_F(Sweep, RanksFactorsAndSaysThroughWhatEachActs) {
  const auto kernel_of = [](const std::string& name) {
    return FakeCase{{.cycles = has(name, "tile=big") ? 2e6 : 2.1e6,
                     .draw = draw_for_clock_ratio(has(name, "operands=zeros") ? 1.15 : 1)}};
  };
  const Study study = run_study(simulated_study(
      Job::sweep, gpu_,
      {{"tile", {"small", "big"}}, {"colour", {"red", "blue"}}, {"operands", {"normal", "zeros"}}},
      kernel_of));
  const std::vector<Effect> effects = effects_in(study, 0);
  ASSERT_EQ(effects.size(), 3U);
  EXPECT_EQ(effects[0].best, "zeros");
  EXPECT_NEAR(effects[0].speedup, 1.15, 0.01);
  EXPECT_NEAR(effects[0].cycle_speedup.value_or(0), 1, 0.002);
  EXPECT_EQ(effects[1].best, "big");
  EXPECT_NEAR(effects[1].cycle_speedup.value_or(0), 1.05, 0.002);
  EXPECT_NE(effects[2].verdict, Verdict::faster);
  EXPECT_THAT(summarise(study),
              ElementsAre(HasSubstr("\"operands\" matters most"), HasSubstr("through the clock"),
                          HasSubstr("\"tile\" matters less"), HasSubstr("\"colour\""),
                          HasSubstr("Of all cases, \"tile=big")));
}

TEST_F(Sweep, ComparesRatesWhereCasesDoDifferentWork) {
  const auto kernel_of = [](const std::string& name) {
    const bool large = name == "n=4";
    return FakeCase{{.cycles = large ? 1.6e6 : 1e6}, large ? 4e11 : 1e11};
  };
  const Study study =
      run_study(simulated_study(Job::sweep, gpu_, {{"n", {"1", "4"}}}, kernel_of, quick));
  EXPECT_THAT(summarise(study),
              ElementsAre(HasSubstr("\"4\" is 2.50× faster than \"1\" for the same work"),
                          HasSubstr("through cycles")));
}

TEST_F(Sweep, LeadsWithAnInteractionThatTheAveragesHide) {
  const auto kernel_of = [](const std::string& name) {
    return FakeCase{{.cycles = has(name, "a=0") == has(name, "b=0") ? 1e5 : 4e5}};
  };
  const Study study = run_study(
      simulated_study(Job::sweep, gpu_, {{"a", numbers(2)}, {"b", numbers(2)}}, kernel_of, quick));
  EXPECT_THAT(summarise(study).at(0), AllOf(HasSubstr("interact"), HasSubstr("4.00× faster")));
}

TEST_F(Sweep, SeldomNamesAFactorThatDoesNothing) {
  int named = 0;
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    SimulatedGpu gpu(seed);
    const Study study =
        run_study(simulated_study(Job::sweep, gpu, {{"n", numbers(9)}}, the_gemm, {.seed = seed}));
    named += static_cast<int>(effects_in(study, 0).at(0).verdict == Verdict::faster);
  }
  EXPECT_LE(named, 2);
}

TEST_F(Sweep, CutsEqualGroupsThatEachHoldTheBaselineAndShareTheBudget) {
  const Study study = run_study(numbered(7, the_gemm));
  EXPECT_THAT(members_of(study), ElementsAre("0 1 2 3", "0 4 5 6"));
  EXPECT_NEAR(gpu_.now_s(), 2, 0.4);
  EXPECT_EQ(distinct_rows_of(study).size(), 7U);
}

TEST_F(Sweep, ADeviceThatChangesBetweenGroupsMakesNoEffect) {
  int groups = 0;
  const Study study = run_study(numbered(9, [&](const std::string& name) {
    groups += static_cast<int>(name == "0");
    return FakeCase{{.cycles = groups == 1 ? 1e6 : 2e6}};
  }));
  EXPECT_NEAR(time_s(study, "8") / time_s(study, "0"), 2, 0.2);
  EXPECT_NEAR(effects_in(study, 0).at(0).speedup, 1, 0.003);
  EXPECT_THAT(summarise(study), Contains(HasSubstr("The baseline took")));
}

TEST_F(Sweep, RecordsCasesThatFailAndGoesOn) {
  const Study study = run_study(numbered(6, [](const std::string& name) {
    if (name == "0" || name == "3") throw InputError("cannot build " + name);
    return FakeCase{.is_wrong = name == "4"};
  }));
  EXPECT_FALSE(study.stop);
  std::vector<std::string> failures;
  for (const Failure& each : study.failures) failures.push_back(each.name + ": " + each.message);
  EXPECT_THAT(failures, ElementsAre("0: cannot build 0", "3: cannot build 3",
                                    HasSubstr("4: its output was wrong")));
  EXPECT_THAT(members_of(study), ElementsAre("1 2 4 5"));
  EXPECT_EQ(distinct_rows_of(study).size(), 3U);
}

TEST_F(Sweep, AWrongBaselineHandsOverToTheNextCase) {
  const Study study = run_study(numbered(3, [](const std::string& name) {
    return FakeCase{.model = {.cycles = name == "2" ? 1e6 : 2e6}, .is_wrong = name == "0"};
  }));
  EXPECT_THAT(members_of(study), ElementsAre("0", "1 2"));
  EXPECT_NEAR(effects_in(study, 0).at(0).speedup, 2, 0.02);
}

TEST_F(Sweep, FindsTheCaseBehindAFailureThatStoppedItsWholeGroup) {
  StudyRequest request = numbered(5, the_gemm);
  request.run = [&, run = request.run](const Request& group, const Observer& observer) {
    const bool doomed = std::ranges::count(group.cases, "2", &CaseRequest::name) > 0;
    gpu_.fails_at_s = doomed ? gpu_.now_s() + 0.3 : INFINITY;
    return run(group, observer);
  };
  const Study study = run_study(request);
  ASSERT_EQ(study.failures.size(), 1U);
  EXPECT_EQ(study.failures[0].name, "2");
  EXPECT_THAT(members_of(study), ElementsAre("0", "0 1", "0 3", "0 4"));
}

TEST_F(Sweep, DoesNotBlameACandidateForABaselineThatFailsLater) {
  StudyRequest request = numbered(9, the_gemm);
  int groups = 0;
  request.run = [&, run = request.run](const Request& group, const Observer& observer) {
    const bool doomed = ++groups > 1 && group.cases[0].name == "0";
    gpu_.fails_at_s = doomed ? gpu_.now_s() + 0.1 : INFINITY;
    return run(group, observer);
  };
  const Study study = run_study(request);
  ASSERT_EQ(study.failures.size(), 1U);
  EXPECT_EQ(study.failures[0].name, "0");
  EXPECT_EQ(distinct_rows_of(study).size(), 8U);
}

TEST_F(Sweep, ACaseThatFitsOnlyBesideTheBaselineRunsThere) {
  int built = 0;
  const Study study = run_study(numbered(5, [&](const std::string& name) {
    built = name == "0" ? 1 : built + 1;
    if (name == "3" && built > 2) throw OutOfMemory("no room");
    return FakeCase{};
  }));
  EXPECT_THAT(members_of(study), ElementsAre("0 1 2", "0 3", "0 4"));
}

TEST_F(Sweep, ACaseThatNeedsTooMuchSharedMemoryIsNotTriedAgain) {
  int tries = 0;
  const Study study = run_study(numbered(5, [&](const std::string& name) {
    if (name != "3") return FakeCase{};
    ++tries;
    throw DeviceError("out of resource: shared memory");
  }));
  EXPECT_EQ(tries, 1);
  EXPECT_THAT(members_of(study), ElementsAre("0 1 2 4"));
}

TEST_F(Sweep, StopsIfAFailureLeavesTheDeviceUnusable) {
  StudyRequest request = numbered(9, [](const std::string& name) {
    if (name >= "6") throw InputError("an illegal address");
    return FakeCase{};
  });
  request.require_device = [](const DeviceChoice&) { throw DeviceError("it is lost"); };
  const Study study = run_study(request);
  EXPECT_EQ(study.failures.size(), 1U);
  EXPECT_EQ(study.stop.value_or(Stop{}).message, "it is lost");
}

TEST_F(Sweep, InterruptedAtAnyMomentItReportsAndGoesOnWithoutRepeats) {
  for (int polls = 1; polls < 60; polls += 4) {
    const StudyRequest request = numbered(9, the_gemm, only(RegimeChoice::interleaved, 1));
    std::vector<std::string> lines;
    Progress first{.study = empty_study(request)};
    int asked = 0;
    continue_study(request, first, {.stop_requested = [&] { return ++asked >= polls; }},
                   [&](const Event& event) { lines.push_back(event_to_json(event)); });
    const std::string text = render_for_terminal(study_from_json(study_to_json(first.study)), 80);
    EXPECT_EQ(text.starts_with("Incomplete"), asked >= polls) << text;

    Progress second{.study = empty_study(request)};
    for (const std::string& line : lines) apply_event(second, event_from_json(line));
    continue_study(request, second, {}, [](const Event& /*event*/) {});
    EXPECT_THAT(members_of(second.study), ElementsAre("0 1 2 3 4", "0 5 6 7 8"));
  }
}

TEST_F(Sweep, AnEventThatCannotBeRecordedBlamesNoCaseAndLosesNoWrongOutput) {
  const StudyRequest request = numbered(
      7, [](const std::string& name) { return FakeCase{.is_wrong = name == "2"}; },
      only(RegimeChoice::interleaved, 0.2));
  for (std::size_t refused = 0;; ++refused) {
    std::vector<Event> events;
    std::size_t offered = 0;
    Progress first{.study = empty_study(request)};
    try {
      continue_study(request, first, {}, [&](const Event& event) {
        if (offered++ == refused) throw DeviceError("the disk failed, this once");
        events.push_back(event);
      });
      EXPECT_EQ(offered, refused);
      break;
    } catch (const DeviceError&) {
      EXPECT_EQ(events.size(), refused);
    }

    Progress second{.study = empty_study(request)};
    for (const Event& event : events) apply_event(second, event);
    continue_study(request, second, {}, [](const Event& /*event*/) {});
    EXPECT_THAT(members_of(second.study), ElementsAre("0 1 2 3", "0 4 5 6")) << refused;
    EXPECT_THAT(second.study.failures, ElementsAre(testing::Field(&Failure::name, "2"))) << refused;
  }
}

TEST_F(Sweep, StopsAndBlamesNoCaseIfItsRecordOutgrowsMemory) {
  StudyRequest request = numbered(9, the_gemm);
  request.run = [run = request.run](const Request& group, const Observer& observer) {
    Result result = run(group, observer);
    if (group.cases[1].name == "5") throw std::bad_alloc();
    return result;
  };
  const Study study = run_study(request);
  EXPECT_THAT(members_of(study), ElementsAre("0 1 2 3 4"));
  EXPECT_TRUE(study.failures.empty());
  EXPECT_EQ(study.stop.value_or(Stop{}).message, "too little memory on the host");
}

TEST_F(Sweep, ItsFileAnalysedAgainIsTheSameFile) {
  const std::string text = study_to_json(run_study(numbered(7, the_gemm)));
  EXPECT_TRUE(study_to_json(study_from_json(text)) == text);
}

TEST_F(Sweep, TheExpectedTimeIsAboutWhatItTakes) {
  for (const Axis& axis : {Axis{"n", numbers(7)}, Axis{"window", {"1ms", "1s", "10s"}}}) {
    SimulatedGpu gpu(2);
    const Study study = run_study(simulated_study(Job::sweep, gpu, {axis}, the_gemm));
    const double expected_s = expected_length_s(study.experiments[0], DeviceKind::cuda).value_or(0);
    EXPECT_LT(gpu.now_s(), 1.05 * expected_s);
    EXPECT_GT(gpu.now_s(), 0.6 * expected_s);
  }
}

TEST_F(Sweep, WindowsShowTheFallFromBurstToSustained) {
  const Study study =
      run_study(simulated_study(Job::sweep, gpu_, {{"window", {"1ms", "100ms", "10s"}}}, the_gemm));
  const GpuModel model;
  EXPECT_NEAR(time_s(study, "window=1ms") * model.top_clock_hz / hot_gemm.cycles, 1, 0.02);
  EXPECT_NEAR(time_s(study, "window=10s") * model.hot_clock_hz / hot_gemm.cycles, 1, 0.02);
  EXPECT_GT(time_s(study, "window=100ms"), time_s(study, "window=1ms"));
  EXPECT_THAT(summarise(study), ElementsAre(HasSubstr("\"1ms\" is"), HasSubstr("the clock")));
}

TEST_F(Sweep, AFixedOrderMakesAWinnerOfEqualsAndABalancedOneDoesNot) {
  const auto winners_in = [](Order order) {
    int winners = 0;
    for (std::uint64_t seed = 0; seed < 100; ++seed) {
      SimulatedGpu gpu(seed);
      const Study study = run_study(simulated_study(
          Job::sweep, gpu, {{"workload", {"first", "second"}}, {"window", {"125ms"}}}, the_gemm,
          {.seed = seed, .order = order}));
      winners += static_cast<int>(names_a_winner(study.groups[0].result.comparisons[0].verdict));
    }
    return winners;
  };
  EXPECT_GE(winners_in(Order::fixed), 95);
  EXPECT_LE(winners_in(Order::balanced), 3);
}

}  // namespace
}  // namespace perclock::internal
