// What a case meets in L2, on the simulated GPU.

#include <deque>

#include "support/expect.hpp"
#include "support/runs.hpp"
#include "support/simulated_gpu.hpp"

namespace perclock::internal {
namespace {

Result run_cold(const std::vector<KernelModel>& models, const Settings& settings,
                int* lone_flushes = nullptr) {
  std::deque<FakeKernel> owners;
  std::vector<Workload*> workloads;
  for (const KernelModel& model : models) {
    workloads.push_back(&owners.emplace_back(
        model, Description{.bytes = std::nullopt, .user_code = true, .user_buffers = true}));
  }
  SimulatedGpu gpu(1);
  Result result = run_workloads(gpu, workloads, settings);
  if (lone_flushes != nullptr) *lone_flushes = gpu.lone_flushes;
  return result;
}

constexpr Settings briefly = only(RegimeChoice::interleaved, 0.05);

TEST(WriteBack, ALoneColdCallCostsWhatDramTakesToReadAndToWriteItsBytes) {
  for (const auto& [read_s, write_s] :
       {std::pair(0.0, 8e-6), {4e-6, 4e-6}, {9e-6, 3e-6}, {8e-6, 0.0}}) {
    const Result result =
        run_cold({{.cycles = 2e3, .draw = 0.1, .read_s = read_s, .write_s = write_s}}, briefly);
    EXPECT_NEAR(result.measurements[0].time_s->value, read_s + write_s, 0.02e-6) << write_s;
  }
}

TEST(WriteBack, IsHiddenBehindAKernelThatComputesForLonger) {
  const Result result =
      run_cold({{.cycles = 165e3, .draw = 0.1, .read_s = 6e-6, .write_s = 6e-6}}, briefly);
  EXPECT_NEAR(result.measurements[0].cycles->value, 165e3, 1e3);
}

TEST(WriteBack, OfOneCaseIsNeverChargedToItsRival) {
  const Result result = run_cold(
      {{.cycles = 2e3, .draw = 0.1, .write_s = 8e-6}, {.cycles = 2e3, .draw = 0.1, .read_s = 8e-6}},
      briefly);
  EXPECT_EQ(*result.recording.cases[1].dirty_share, 0);
  EXPECT_EQ(result.comparisons[0].verdict, Verdict::same);
}

TEST(WriteBack, SharesThatOnlyNoiseCouldTellApartAreMadeEqual) {
  const Result result =
      run_cold({{.cycles = 2e3, .draw = 0.1, .read_s = 5e-6, .write_s = 5e-6},
                {.cycles = 2e3, .draw = 0.1, .read_s = 4.9e-6, .write_s = 5.1e-6}},
               briefly);
  EXPECT_EQ(*result.recording.cases[0].dirty_share, *result.recording.cases[1].dirty_share);
}

TEST(Isolation, AFlushPrecedesEachSustainedTurnOfRivals) {
  int flushes = 0;
  const Result result = run_cold({hot_gemm, hot_gemm}, only(RegimeChoice::sustained), &flushes);
  EXPECT_EQ(flushes, 1 + 2 * result.measurements[0].blocks);  // the first reads the power
}

}  // namespace
}  // namespace perclock::internal
