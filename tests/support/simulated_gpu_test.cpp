// The simulator is only worth testing against if it misbehaves as much as real cards do.

#include "support/simulated_gpu.hpp"

#include <algorithm>
#include <span>

#include "support/expect.hpp"
#include "support/runs.hpp"
#include "support/trace_gpu.hpp"

namespace perclock::internal {
namespace {

std::vector<TracedCall> simulate_from_idle(std::uint64_t seed) {
  SimulatedGpu gpu(seed);
  FakeKernel gemm;
  const EnqueueWindow call = gpu.prepare({.workload = &gemm});
  for (int i = 0; i < 3000; ++i) call();
  std::vector<TracedCall> trace;
  for (const Timing& timing : gpu.collect())
    trace.push_back({timing.elapsed_s, timing.cycles.value_or(0)});
  return trace;
}

double mean_clock(const std::vector<TracedCall>& trace, double from_s, double to_s) {
  double now_s = 0;
  TracedCall sum;
  for (const TracedCall& call : trace) {
    if (now_s >= from_s && now_s < to_s) sum = {sum.time_s + call.time_s, sum.cycles + call.cycles};
    now_s += call.time_s;
  }
  return sum.cycles / sum.time_s;
}

// Peak to peak, over every placing of a window after the first two seconds.
double spread(const std::vector<TracedCall>& trace, double window_s) {
  std::vector<double> clocks;
  for (int step = 0; 2 + step * 0.05 + window_s < 4.8; ++step) {
    clocks.push_back(mean_clock(trace, 2 + step * 0.05, 2 + step * 0.05 + window_s));
  }
  return std::ranges::max(clocks) / std::ranges::min(clocks) - 1;
}

TEST(SimulatedGpu, FallsFromIdleAsFarAsRealCards) {
  const auto fall = [](const auto& trace) {
    return mean_clock(trace, 0, 0.028) / mean_clock(trace, 2, 4);
  };
  EXPECT_NEAR(fall(simulate_from_idle(1)), fall(load_trace("h100")), 0.05);
  EXPECT_NEAR(fall(simulate_from_idle(1)), fall(load_trace("h200")), 0.05);
}

TEST(SimulatedGpu, CyclesOnceASecondAsDeeplyAsTheWorseCard) {
  const auto h100 = load_trace("h100");
  const auto simulated = simulate_from_idle(2);
  EXPECT_NEAR(spread(simulated, 0.25) / spread(h100, 0.25), 1, 0.35);
  EXPECT_NEAR(spread(simulated, 0.5) / spread(h100, 0.5), 1, 0.35);
  EXPECT_LT(spread(simulated, 1), spread(simulated, 0.5) / 3);
  EXPECT_GT(spread(simulated, 1.5), spread(simulated, 1));
}

TEST(SimulatedGpu, CreepsAsMuchAsTheWorseCardWhileItWarms) {
  const auto creep = [](const auto& trace) {
    return mean_clock(trace, 1, 2) / mean_clock(trace, 3.8, 4.8) - 1;
  };
  EXPECT_NEAR(creep(simulate_from_idle(3)), creep(load_trace("h200")), 0.006);
}

TEST(SimulatedGpu, HidesPowerInShortBlocksAndShowsItInLongOnes) {
  const auto time_ratio = [](int calls) {
    SimulatedGpu gpu(4);
    FakeKernel hot(hot_gemm);
    FakeKernel cool(cool_gemm);
    double ratio_sum = 0;
    const int blocks = 8000 / calls;
    for (int block = 0; block < blocks; ++block) {
      for (FakeKernel* kernel : {&hot, &cool, &cool, &hot}) {
        gpu.prepare({.workload = kernel, .calls = calls})();
      }
      const std::vector<Timing> t = gpu.collect();
      ratio_sum += (t[0].elapsed_s + t[3].elapsed_s) / (t[1].elapsed_s + t[2].elapsed_s);
    }
    return ratio_sum / blocks;
  };
  // An H100 gave 1.003, 1.092 and 1.152 for blocks of 1.5, 100 and 800 ms.
  EXPECT_NEAR(time_ratio(1), 1.003, 0.01);
  EXPECT_NEAR(time_ratio(64), 1.092, 0.025);
  EXPECT_NEAR(time_ratio(512), 1.152, 0.025);
}

}  // namespace
}  // namespace perclock::internal
