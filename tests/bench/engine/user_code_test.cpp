// How the engine treats code that it knows nothing of, on the simulated GPU.

#include <algorithm>
#include <cmath>
#include <deque>
#include <random>

#include "bench/analysis/analyse.hpp"
#include "bench/analysis/blocks.hpp"
#include "bench/analysis/summary.hpp"
#include "bench/engine/record.hpp"
#include "support/expect.hpp"
#include "support/runs.hpp"
#include "support/simulated_gpu.hpp"

namespace perclock::internal {
namespace {

constexpr Settings quick = only(RegimeChoice::interleaved, 0.05);
constexpr KernelModel honest{.cycles = 400e3, .draw = 0.1};

Description callable() { return {.bytes = std::nullopt, .user_code = true, .user_buffers = true}; }

Result run_callables(const std::vector<KernelModel>& models, const Settings& settings = quick,
                     const Description& about = callable(), bool has_cupti = true) {
  std::deque<FakeKernel> owners;
  std::vector<Workload*> workloads;
  for (const KernelModel& model : models) workloads.push_back(&owners.emplace_back(model, about));
  SimulatedGpu gpu(1);
  gpu.has_cupti = has_cupti;
  return run_workloads(gpu, workloads, settings);
}

template <class Change>
KernelModel honest_but(Change change) {
  KernelModel model = honest;
  change(model);
  return model;
}

std::vector<Window> measured_windows(const Result& result) {
  std::vector<Window> windows = result.recording.windows;
  std::erase_if(windows, [](const Window& each) { return each.phase != Phase::measured; });
  return windows;
}

TEST(UserCode, AnHonestCallableIsReplayedColdAndRaisesNothing) {
  const Result result = run_callables({honest, honest});
  EXPECT_THAT(finding_codes(result), IsEmpty());
  EXPECT_EQ(result.recording.cases[1].launch, Launch::graph);
  EXPECT_EQ(result.measurements[0].cache, Cache::cold);
  for (const Window& window : measured_windows(result)) {
    EXPECT_TRUE(window.flushed);
    EXPECT_EQ(window.calls, 1);
  }
}

TEST(UserCode, AShortCallableNeverBeatsItselfThoughEachGraphHasItsOwnCost) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 20; ++trial) {
    FakeKernel a({.cycles = 20e3, .draw = 0.1}, callable());
    FakeKernel b(a.model, callable());
    SimulatedGpu gpu(trial);
    gpu.cycles_of_a_new_graph = [&] { return std::normal_distribution(0.0, 130.0)(random); };
    EXPECT_FALSE(names_a_winner(run_workloads(gpu, {&a, &b}, quick).comparisons[0].verdict));
  }
}

TEST(UserCode, IfOneCannotBeCapturedAllAreGated) {
  const Result result = run_callables({honest, honest_but([](auto& m) { m.capturable = false; })});
  for (const Case& each : result.recording.cases) EXPECT_EQ(each.launch, Launch::gated);
  EXPECT_THAT(finding_codes(result), IsEmpty());
}

TEST(UserCode, WorkOnAnotherStreamIsCaughtWithOrWithoutCupti) {
  for (const bool has_cupti : {true, false}) {
    const Result result = run_callables({honest, honest_but([](auto& m) { m.escapes = true; })},
                                        quick, callable(), has_cupti);
    EXPECT_THAT(finding_codes(result), ElementsAre("escaped_stream"));
    EXPECT_EQ(result.findings[0].subject, "b");
    EXPECT_EQ(result.recording.cases[0].launch, has_cupti ? Launch::traced : Launch::graph);
    EXPECT_EQ(result.recording.cases[1].launch, has_cupti ? Launch::traced : Launch::direct);
    EXPECT_FALSE(names_a_winner(result.comparisons[0].verdict));
  }
}

TEST(UserCode, ASideStreamThatHoldsUpTheMeasuredOneIsCaughtWithoutCupti) {
  const Result result = run_callables({{.cycles = 2e3, .draw = 0.1, .side_cycles = 165e3}}, quick,
                                      callable(), /*has_cupti=*/false);
  ASSERT_THAT(finding_codes(result), ElementsAre("escaped_stream"));
  EXPECT_NEAR(result.findings[0].evidence.at("escaped_s"), 100e-6, 3e-6);
  EXPECT_THAT(finding_codes(run_callables({honest}, quick, callable(), false)), IsEmpty());
}

TEST(UserCode, AReplayThatDoesLessThanAPlainCallIsNotUsed) {
  const Result result = run_callables({honest_but([](auto& m) { m.replayed_share = 0.5; })});
  EXPECT_EQ(result.recording.cases[0].launch, Launch::gated);
  EXPECT_NEAR(result.measurements[0].cycles->value, honest.cycles, 0.01 * honest.cycles);
}

TEST(UserCode, IfAnyLaterCaptureFailsAllCasesAreMeasuredByPlainCalls) {
  for (int capture = 1; capture < 30; ++capture) {
    KernelModel fickle = honest;
    fickle.failing_capture = capture;
    const Result result = run_callables({honest, fickle});
    ASSERT_FALSE(result.recording.stop) << capture;
    EXPECT_THAT(result.recording.cases, Each(testing::Field(&Case::launch, Launch::gated)));
    EXPECT_EQ(result.comparisons[0].verdict, Verdict::same) << capture;
  }
}

TEST(UserCode, ACallThatWaitsNowAndThenIsTimedAloneAndNeverSustained) {
  const Result result =
      run_callables({{.cycles = 40e3, .draw = 0.1, .capturable = false, .waits_every = 16}}, {});
  ASSERT_EQ(result.measurements.size(), 1U);
  EXPECT_EQ(result.measurements[0].regime, Regime::interleaved);
  EXPECT_NEAR(result.measurements[0].cycles->value, 40e3, 400);
  EXPECT_GE(result.measurements[0].blocks, 40);
  EXPECT_THAT(finding_codes(result), ElementsAre("host_bound"));
}

TEST(UserCode, CallsThatOverlapGetTheirLatencyAndTheirPeriod) {
  for (const bool has_cupti : {true, false}) {
    const Result result = run_callables({{.cycles = 66e3, .draw = 0.1, .overlapped_share = 0.05}},
                                        only(RegimeChoice::sustained, 7), callable(), has_cupti);
    EXPECT_NEAR(result.measurements[0].time_s->value, 40e-6, 0.4e-6);
    EXPECT_NEAR(*result.measurements[0].overlapped_s, 2e-6, 0.2e-6);
    EXPECT_THAT(finding_codes(result), ElementsAre("calls_overlap"));
  }
}

TEST(UserCode, CallsThatHideOnlyTheirLaunchStayBackToBack) {
  const Result result = run_callables({{.cycles = 6600, .draw = 0.1, .overlapped_share = 0.75}},
                                      only(RegimeChoice::sustained, 7));
  EXPECT_NEAR(result.measurements[0].time_s->value, 3e-6, 0.05e-6);
  EXPECT_THAT(finding_codes(result), IsEmpty());
}

TEST(UserCode, AFigureFarUnderItsOwnKernelsDurationIsNamed) {
  Recording recording = run_callables({honest}).recording;
  Trace trace = *recording.cases[0].trace;
  trace.kernels[0].duration_s *= 3;
  recording.cases[0].trace = trace;
  EXPECT_THAT(finding_codes(analyse(recording)), ElementsAre("kernels_take_longer"));
}

TEST(UserCode, AnotherThreadsWorkIsNamedAndRulesOutCapture) {
  FakeKernel kernel(honest, callable());
  SimulatedGpu gpu(1);
  gpu.other_work = OtherWork{{"void prefetch_batch(float*)"}};
  const Result result = result_from_json(result_to_json(run_workloads(gpu, {&kernel}, quick)));
  ASSERT_THAT(finding_codes(result), ElementsAre("shared_device"));
  EXPECT_THAT(result.findings[0].message, HasSubstr("running prefetch_batch on"));
  EXPECT_EQ(result.recording.cases[0].launch, Launch::gated);
}

TEST(UserCode, WorkThatFillsTheGpuIsNamedAndCostsOnlyTheCycles) {
  for (const double from_s : {0.0, 0.5, 1.3}) {
    FakeKernel first(honest, callable());
    FakeKernel second(honest, callable());
    SimulatedGpu gpu(1);
    gpu.crowded_from_s = from_s;
    const Result result =
        result_from_json(result_to_json(run_workloads(gpu, {&first, &second}, {})));
    EXPECT_THAT(finding_codes(result), ElementsAre("shared_device")) << from_s;
    ASSERT_EQ(result.comparisons.size(), 1);
    EXPECT_EQ(result.comparisons[0].verdict, Verdict::same);
    EXPECT_THAT(result.measurements[0].cycles.reason(), HasSubstr("no SM in common"));
    EXPECT_THAT(result.recording.notes, ElementsAre(HasSubstr("only the interleaved regime")));
  }
}

TEST(UserCode, WithoutATraceManyLaunchesStillExplainTheHostsTime) {
  const auto codes = [](int launches, bool capturable) {
    const KernelModel model{.cycles = 4e6,
                            .draw = 0.1,
                            .host_s = 2.2e-3,
                            .capturable = capturable,
                            .launches = launches};
    return finding_codes(run_callables({model}, quick, callable(), /*has_cupti=*/false));
  };
  EXPECT_THAT(codes(100, true), IsEmpty());
  EXPECT_THAT(codes(100, false), IsEmpty());
  EXPECT_THAT(codes(1, true), ElementsAre("host_bound"));
}

TEST(UserCode, TheHeadlineSaysWhenHostTimeReversesTheRanking) {
  const KernelModel eager{.cycles = 6600, .draw = 0.1, .host_s = 8e-6};
  const KernelModel compiled{.cycles = 3300, .draw = 0.1, .host_s = 32e-6};
  const Result reversed = run_callables({eager, compiled});
  EXPECT_EQ(reversed.comparisons[0].verdict, Verdict::faster);
  EXPECT_NEAR(*reversed.comparisons[0].loop_speedup, 0.25, 1e-9);
  EXPECT_THAT(summarise(reversed)[0], HasSubstr("host time reverses"));
  EXPECT_THAT(finding_codes(reversed), ElementsAre("host_bound"));
  EXPECT_THAT(summarise(run_callables({compiled, eager}))[0], HasSubstr("host time reverses"));
  EXPECT_THAT(finding_codes(run_callables({eager, {.cycles = 3300, .draw = 0.1, .host_s = 8e-6}})),
              IsEmpty());
}

TEST(UserCode, AHostThatSlowsDownBetweenTwoCasesReversesNoRanking) {
  for (int step = 0; step < 38; ++step) {
    const double from_s = 1e-4 * std::pow(1.2, step);
    FakeKernel slower({.cycles = 6600, .draw = 0.1, .host_s = 17e-6}, callable());
    FakeKernel faster({.cycles = 6000, .draw = 0.1, .host_s = 17e-6}, callable());
    SimulatedGpu gpu(1);
    gpu.host_slows_from_s = from_s;
    const Result result = run_workloads(gpu, {&slower, &faster}, quick);
    EXPECT_EQ(result.comparisons[0].verdict, Verdict::faster);
    EXPECT_THAT(finding_codes(result), IsEmpty()) << from_s;
  }
}

TEST(UserCode, ASlowHostThatKeepsUpWithAStepIsNoFinding) {
  const auto codes = [](double cycles, double host_s) {
    const KernelModel model{.cycles = cycles, .draw = 0.1, .host_s = host_s, .launches = 12};
    return finding_codes(run_callables({model}, quick, callable(), /*has_cupti=*/false));
  };
  EXPECT_THAT(codes(1.6e6, 900e-6), IsEmpty());
  EXPECT_THAT(codes(1.6e6, 1500e-6), ElementsAre("host_bound"));
  EXPECT_THAT(codes(1e5, 900e-6), ElementsAre("host_bound"));
}

TEST(UserCode, ACallThatWaitsIsHostBoundAndIsTimedWithoutABlockingKernel) {
  const Result result = run_callables({honest_but([](auto& m) { m.waits = true; })});
  EXPECT_THAT(finding_codes(result), ElementsAre("host_bound"));
  EXPECT_EQ(result.recording.cases[0].launch, Launch::direct);
}

TEST(UserCode, ASleepThatTheGraphHidesIsHostBoundButPythonsLaunchCostIsNot) {
  const Result sleeps = run_callables({honest_but([](auto& m) { m.host_s = 1e-3; })});
  EXPECT_EQ(sleeps.recording.cases[0].launch, Launch::graph);
  EXPECT_THAT(finding_codes(sleeps), ElementsAre("host_bound"));
  EXPECT_THAT(finding_codes(run_callables({{.cycles = 2e3, .host_s = 40e-6}})), IsEmpty());
}

TEST(UserCode, ACallThatLaunchesNothingIsInvalid) {
  const Result result = run_callables({honest, {.cycles = 1, .kernel = nullptr}});
  EXPECT_THAT(finding_codes(result), ElementsAre("no_work"));
  EXPECT_EQ(result.comparisons[0].verdict, Verdict::invalid);
}

TEST(Diagnostic, HasASpeedupButNoVerdict) {
  FakeKernel whole(honest);
  FakeKernel ablation({.cycles = 200e3, .draw = 0.1}, {.workload = "fake", .diagnostic = true});
  SimulatedGpu gpu(1);
  const Result result = run_workloads(gpu, {&whole, &ablation}, quick);
  EXPECT_THAT(finding_codes(result), ElementsAre("diagnostic"));
  EXPECT_EQ(result.comparisons[0].verdict, Verdict::invalid);
  EXPECT_NEAR(result.comparisons[0].speedup->value, 2, 0.02);
}

TEST(UserCode, IsCacheResidentOnlyWhereItIsWarmAndAFlushSlowsIt) {
  const KernelModel reads{.cycles = 6e3, .draw = 0.1, .cold_cycles = 4e3};
  Settings warm = quick;
  warm.cache = Cache::warm;
  EXPECT_THAT(finding_codes(run_callables({reads}, warm)), ElementsAre("cache_resident"));
  EXPECT_THAT(finding_codes(run_callables({reads}, quick)), IsEmpty());
  EXPECT_THAT(finding_codes(run_callables({honest}, warm)), IsEmpty());

  const Result sustained = run_callables({reads}, only(RegimeChoice::sustained, 7));
  EXPECT_EQ(sustained.measurements[0].cache, Cache::warm);
  EXPECT_THAT(finding_codes(sustained), Contains("cache_resident"));
}

TEST(UserCode, AColdListWhoseCallablesWarmEachOtherIsCacheResident) {
  Description about = callable();
  about.copies = 16;
  about.bytes = 10'000'000;
  const Result shared =
      run_callables({{.cycles = 8e3, .draw = 0.1, .cold_cycles = 6e3}}, quick, about);
  EXPECT_EQ(shared.measurements[0].cache, Cache::cold);
  EXPECT_THAT(finding_codes(shared), ElementsAre("cache_resident"));
  EXPECT_THAT(finding_codes(
                  run_callables({{.cycles = 8e3, .draw = 0.1, .cold_cycles = 400}}, quick, about)),
              IsEmpty());
}

TEST(UserCode, ARateBeyondTheHardwareIsAbovePeak) {
  // In 400,000 cycles, 132 SMs do 2.16e11 BF16 FLOPs, and at 1650 MHz the memory moves 812 MB.
  Description about = callable();
  about.arithmetic = {DType::bf16, DType::f32};
  for (const auto& [flops, bytes, codes] :
       {std::tuple(2.1e11, 790e6, 0U), std::tuple(2.3e11, 790e6, 1U),
        std::tuple(2.1e11, 850e6, 1U)}) {
    about.flops = flops;
    about.bytes = static_cast<std::uint64_t>(bytes);
    EXPECT_EQ(finding_codes(run_callables({honest}, quick, about)),
              std::vector<std::string>(codes, "above_peak"));
  }
}

TEST(UserCode, DifferentKernelsAreAFindingOnlyForOneCode) {
  const std::vector models{honest, honest_but([](auto& m) { m.kernel = "unaligned_kernel"; })};
  EXPECT_THAT(finding_codes(run_callables(models)), IsEmpty());
  Description about = callable();
  about.code_id = "the same";
  const Result result = run_callables(models, quick, about);
  ASSERT_THAT(finding_codes(result), ElementsAre("kernels_differ"));
  EXPECT_THAT(result.findings[0].message, HasSubstr("unaligned_kernel"));
}

TEST(UserCode, UnitsGiveCyclesOverAllSms) {
  Description about = callable();
  about.units = 1e6;
  const Result result = run_callables({honest}, quick, about);
  EXPECT_NEAR(result.measurements[0].cycles_per_unit->value, 400e3 * 132 / 1e6, 0.2);
}

TEST(UserCode, UnitsAndColdBytesGiveTheFloorThatDramSets) {
  Description about = callable();
  about.units = 1e6;
  about.bytes = 335'000'000;  // 100 µs of the simulated memory
  const Measurement cold = run_callables({honest}, quick, about).measurements[0];
  EXPECT_NEAR(*cold.dram_floor_per_unit, 100e-6 * cold.clock_hz->value * 132 / 1e6, 0.02);

  Settings warm = quick;
  warm.cache = Cache::warm;
  EXPECT_FALSE(run_callables({honest}, warm, about).measurements[0].dram_floor_per_unit);
}

TEST(UserCode, ASetUpComesBeforeEveryCallAndRulesOutTheSustainedRegime) {
  Description about = callable();
  about.has_setup = true;
  FakeKernel kernel(honest, about);
  SimulatedGpu gpu(1);
  const Result result = run_workloads(gpu, {&kernel}, {});
  std::erase(*kernel.history, FakeKernel::flush);
  for (std::size_t i = 0; i < kernel.history->size(); ++i) {
    ASSERT_EQ((*kernel.history)[i], i % 2 == 0 ? FakeKernel::setup : 0) << i;
  }
  EXPECT_EQ(result.measurements.at(0).regime, Regime::interleaved);
  EXPECT_THAT(result.recording.notes, ElementsAre(HasSubstr("set-up")));
  EXPECT_THAT(error_of([&] { run_workloads(gpu, {&kernel}, only(RegimeChoice::sustained)); }),
              HasSubstr("cannot be sustained"));
}

TEST(UserCode, ASlowSetUpDoesNotStretchAWindowFromIdle) {
  constexpr double window_s = 20e-3;
  Description about = callable();
  about.has_setup = true;
  FakeKernel kernel({.cycles = 16e3, .draw = 0.1, .setup_s = 1e-3}, about);
  SimulatedGpu gpu(1);
  Recording recording{.environment = {.device = gpu.info()}};
  record(gpu, {.from_idle = true}, {{"a", &kernel, window_s}}, no_heater, {}, recording);
  const std::vector<BlockMean> turns = blocks_of(recording, 0, Regime::from_idle);
  ASSERT_GE(turns.size(), 4U);
  for (const BlockMean& turn : turns) EXPECT_NEAR(end_s(turn) - start_s(turn), window_s, 1e-3);
}

TEST(UserCode, WithACountOfCallsRanksOfUnlikeSpeedMakeEquallyMany) {
  std::vector<std::size_t> totals;
  for (const KernelModel& model :
       {KernelModel{.cycles = 3e3}, {.cycles = 900e6}, {.waits = true}, {.escapes = true}}) {
    FakeKernel kernel(model, callable());
    SimulatedGpu gpu(1);
    const Result result = run_workloads(gpu, {&kernel}, {.calls = 13});
    EXPECT_EQ(measured_windows(result).size(), 13U);
    totals.push_back(std::ranges::count(*kernel.history, 0));
  }
  EXPECT_THAT(totals, Each(totals[0]));
}

TEST(UserCode, ItsFindingsSurviveTheResultFile) {
  const Result result = run_callables(
      {honest_but([](auto& m) { m.escapes = true; }), honest_but([](auto& m) { m.waits = true; })});
  const std::string json = result_to_json(result);
  EXPECT_EQ(result_to_json(result_from_json(json)), json);
}

TEST(Burst, GivesOneFigureFromIdleAndStraightAfterHeavyLoad) {
  SimulatedGpu gpu(1);
  const auto burst_s = [&] {
    FakeKernel kernel(hot_gemm, callable());
    Recording recording{.environment = {.device = gpu.info()}};
    record(gpu, {.interleaved = true, .shortcuts = {Burst{0.025, 0.1}}}, {{"a", &kernel}},
           no_heater, {}, recording);
    return median_time_s(blocks_of(recording, 0, Regime::interleaved));
  };
  const double from_idle_s = burst_s();
  const Result sustained = run_on(gpu, {hot_gemm}, only(RegimeChoice::sustained, 7));
  EXPECT_NEAR(burst_s() / from_idle_s, 1, 0.01);
  EXPECT_GT(sustained.measurements[0].time_s->value, 1.1 * from_idle_s);
}

}  // namespace
}  // namespace perclock::internal
