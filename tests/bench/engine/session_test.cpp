// Cache state, output checks, and runs that end early.

#include <algorithm>
#include <map>
#include <set>

#include "bench/device/workload.hpp"
#include "support/expect.hpp"
#include "support/runs.hpp"
#include "support/simulated_gpu.hpp"
#include "tools/common/command.hpp"

namespace perclock::internal {
namespace {

constexpr std::uint64_t l2_bytes = 50 << 20;

Description touching(std::uint64_t bytes, Cache cache) {
  return {.bytes = bytes, .copies = copies_for(bytes, l2_bytes, cache)};
}

// The fewest bytes touched between two uses of one copy with no flush between, in the last half of
// the calls. The very last calls only check outputs.
std::uint64_t shortest_reuse_bytes(const std::vector<int>& history, std::uint64_t bytes) {
  std::map<int, std::size_t> last_use;
  std::size_t shortest = 1U << 30U;
  for (std::size_t i = history.size() / 2; i < history.size() - 2; ++i) {
    const int copy = history[i];
    if (copy == FakeKernel::flush) last_use.clear();
    if (last_use.contains(copy)) shortest = std::min(shortest, i - last_use[copy]);
    if (copy != FakeKernel::flush) last_use[copy] = i;
  }
  return shortest * bytes;
}

TEST(ColdCache, NoCallMeetsItsDataAgainWithinThreeCaches) {
  for (const std::uint64_t bytes : {1'000, 60'000, 100'000, 3'000'000, 70'000'000, 400'000'000}) {
    for (const double cycles : {3e3, 40e3, 700e3}) {
      for (const Launch launch : {Launch::graph, Launch::gated}) {
        FakeKernel kernel({.cycles = cycles}, touching(bytes, Cache::cold));
        SimulatedGpu gpu(1);
        Settings settings = only(RegimeChoice::interleaved, 0.1);
        settings.launch = launch;
        run_workloads(gpu, {&kernel}, settings);
        EXPECT_GE(shortest_reuse_bytes(*kernel.history, bytes), 3 * l2_bytes)
            << bytes << " B, " << cycles;
      }
    }
  }
}

TEST(ColdCache, StaysColdWhenCasesShareTheirCopies) {
  for (const std::uint64_t bytes : {200'000, 3'000'000, 70'000'000}) {
    for (const double slowdown : {1.0, 1.1, 3.0, 40.0}) {
      FakeKernel a({.cycles = 20e3}, touching(bytes, Cache::cold));
      FakeKernel b({.cycles = 20e3 * slowdown}, touching(bytes, Cache::cold));
      b.history = a.history;
      SimulatedGpu gpu(1);
      const Result result = run_workloads(gpu, {&a, &b}, only(RegimeChoice::interleaved, 0.3));
      EXPECT_GE(shortest_reuse_bytes(*a.history, bytes), 3 * l2_bytes) << bytes << ", " << slowdown;
      EXPECT_TRUE(result.recording.windows.back().flushed) << "it meets its rival's dirty lines";
    }
  }
}

TEST(ColdCache, LeavesEnergyUnknownWhereFlushesWouldBeCounted) {
  FakeKernel tiny({.cycles = 4e3}, touching(1000, Cache::cold));
  SimulatedGpu gpu(1);
  const Result result = run_workloads(gpu, {&tiny}, only(RegimeChoice::sustained, 7));
  EXPECT_THAT(result.measurements[0].energy_j.reason(), HasSubstr("flushes"));
}

TEST(WarmCache, EvictsTheRivalsLinesAndThenPrimesEachInterleavedWindow) {
  FakeKernel a({.cycles = 2e6}, touching(10'000'000, Cache::warm));
  FakeKernel b({.cycles = 2e6}, touching(10'000'000, Cache::warm));
  SimulatedGpu gpu(1);
  Settings settings = only(RegimeChoice::interleaved, 0.2);
  settings.cache = Cache::warm;
  run_workloads(gpu, {&a, &b}, settings);
  a.history->pop_back();  // the call that checks it
  const std::vector<int> last_windows(a.history->end() - 6, a.history->end());
  EXPECT_THAT(last_windows, ElementsAre(FakeKernel::flush, 0, 0, FakeKernel::flush, 0, 0));
}

TEST(Outputs, AKernelThatStopsWritingAfterItsFirstCallsIsInvalid) {
  FakeKernel honest;
  FakeKernel cached({.cycles = 1e6});
  cached.calls_before_it_stops_writing = 20;
  SimulatedGpu gpu(1);
  const Result result =
      run_workloads(gpu, {&honest, &cached}, only(RegimeChoice::interleaved, 0.1));
  EXPECT_EQ(result.comparisons[0].verdict, Verdict::invalid);
  EXPECT_THAT(finding_codes(result), ElementsAre("wrong_output"));
  EXPECT_EQ(result.findings[0].subject, "b");
  EXPECT_EQ(static_cast<int>(exit_code_of(study_of(result))), 1);
}

TEST(EarlyEnd, AnInterruptAtAnyMomentKeepsEveryWindowSoFar) {
  const Result whole = simulate({hot_gemm, cool_gemm}, only(RegimeChoice::both));
  for (int polls = 1; polls < 150; polls += 7) {
    int asked = 0;
    const Result part = simulate({hot_gemm, cool_gemm}, only(RegimeChoice::both),
                                 {.stop_requested = [&] { return ++asked == polls; }});
    EXPECT_EQ(static_cast<int>(exit_code_of(study_of(part))), 130);
    EXPECT_EQ(part.recording.regimes.back().ending, Ending::unfinished);
    const std::size_t kept = part.recording.windows.size();
    EXPECT_GE(kept, static_cast<std::size_t>(polls));
    EXPECT_EQ(part.recording.windows.back().timing.start_s,
              whole.recording.windows[kept - 1].timing.start_s);
    EXPECT_EQ(part.comparisons.back().verdict, Verdict::unresolved);
    EXPECT_THAT(finding_codes(part), Not(Contains("wrong_output")));
  }
}

TEST(EarlyEnd, ADeviceFaultKeepsTheRegimeThatHadFinished) {
  SimulatedGpu gpu(1);
  gpu.fails_at_s = 6;
  const Result result = run_on(gpu, {hot_gemm, {.cycles = 2e6}}, only(RegimeChoice::both));
  EXPECT_EQ(static_cast<int>(exit_code_of(study_of(result))), 3);
  EXPECT_EQ(result.recording.stop.value_or(Stop{}).message, "the GPU has fallen off the bus");
  EXPECT_EQ(find_comparison(result, 1, Regime::interleaved)->verdict, Verdict::faster);
  EXPECT_FALSE(find_comparison(result, 1, Regime::sustained)->speedup);
}

}  // namespace
}  // namespace perclock::internal
