#include <cuda_runtime_api.h>

#include <functional>

#include "base/cuda/runtime.hpp"
#include "support/real_devices.hpp"
#include "support/runs.hpp"

namespace perclock::internal {
namespace {

// A workload whose every call is followed by something on the host.
class Followed final : public Workload {
 public:
  Followed(std::unique_ptr<Workload> inner, std::function<void(Stream)> after)
      : inner_(std::move(inner)), after_(std::move(after)) {}

  const Description& description() const override { return inner_->description(); }
  void poison_outputs() override { inner_->poison_outputs(); }
  Check check_outputs(int copy) const override { return inner_->check_outputs(copy); }
  void launch(Stream stream, int copy) override {
    inner_->launch(stream, copy);
    after_(stream);
  }

 private:
  std::unique_ptr<Workload> inner_;
  std::function<void(Stream)> after_;
};

class CudaDevice : public OnDevice {};
INSTANTIATE_TEST_SUITE_P(Real, CudaDevice, testing::Values("cuda"), device_label);

TEST_P(CudaDevice, CountsTwiceTheCyclesForTwiceTheStepsWithEitherLaunch) {
  const auto shorter = build("spin,steps=200000");
  const auto longer = build("spin,steps=400000");
  for (const Launch launch : {Launch::graph, Launch::gated}) {
    Settings settings = only(RegimeChoice::interleaved, 0.1);
    settings.launch = launch;
    const Result result = run_workloads(*device_, {longer.get(), shorter.get()}, settings);
    EXPECT_EQ(result.recording.cases[0].launch, launch);
    EXPECT_NEAR(result.comparisons[0].cycle_speedup->value, 2, 0.02);
    for (const Window& window : result.recording.windows) {
      EXPECT_EQ(window.timing.sms, *device_->info().sm_count);
      EXPECT_FALSE(window.timing.gate_timed_out);
    }
  }
}

TEST_P(CudaDevice, ReturnsMoreWindowsThanItHasSlotsInOrderOnTheHostsTimeAxis) {
  const auto spin = build("spin,steps=100");
  device_->run_once(*spin, 0);
  const EnqueueWindow window = device_->prepare({.workload = spin.get(), .launch = Launch::graph});
  double earliest_s = device_->now_s() - 1e-3;
  for (int i = 0; i < 1000; ++i) window();
  const std::vector<Timing> timings = device_->collect();
  ASSERT_EQ(timings.size(), 1000U);
  for (const Timing& timing : timings) {
    EXPECT_GT(timing.start_s, earliest_s);
    earliest_s = end_s(timing);
  }
  EXPECT_LT(earliest_s, device_->now_s() + 1e-3);
}

TEST_P(CudaDevice, BlocksForAWorkloadThatCannotBeCapturedAndNeverHangsOnOneThatWaits) {
  Followed waits(build("spin"),
                 [](Stream stream) { check_cuda(cudaStreamSynchronize(stream), "waiting"); });
  device_->run_once(waits, 0);
  ASSERT_THROW(device_->try_capture(waits, 1), NotReplayable);
  device_->prepare({.workload = &waits, .launch = Launch::gated})();
  EXPECT_TRUE(device_->collect().at(0).gate_timed_out);

  const auto honest = build("spin");
  device_->prepare({.workload = honest.get(), .launch = Launch::gated})();
  EXPECT_FALSE(device_->collect().at(0).gate_timed_out);
}

TEST_P(CudaDevice, StaysUsableAfterALaunchThrowsBehindABlockingKernel) {
  Followed throws(build("spin"), [](Stream /*stream*/) { throw DeviceError("planted"); });
  const EnqueueWindow window = device_->prepare({.workload = &throws, .launch = Launch::gated});
  EXPECT_EQ(error_of<DeviceError>(window), "planted");
  EXPECT_THAT(device_->collect(), IsEmpty());
  EXPECT_EQ(run_once(*build("spin")).wrong, 0);
}

TEST_P(CudaDevice, TracesTheKernelOfACallAndNoneOfItsOwn) {
  const auto spin = build("spin");
  device_->run_once(*spin, 0);
  const Known<Trace> trace =
      device_->trace({.workload = spin.get(), .launch = Launch::gated, .flush = true});
  ASSERT_TRUE(trace) << trace.reason();
  ASSERT_EQ(trace->kernels.size(), 1U);
  EXPECT_THAT(trace->kernels[0].name, HasSubstr("chain"));
  EXPECT_THAT(trace->kernels[0].grid, ElementsAre(1, 1, 1));
  EXPECT_EQ(trace->escaped, 0);
}

TEST_P(CudaDevice, LeavesItsStreamAliveForLibrariesThatRememberIt) {
  const Stream stream = device_->stream();
  device_.reset();
  EXPECT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
  EXPECT_EQ(open_device(parse_device("cuda"))->stream(), stream);
}

TEST_P(CudaDevice, IsFoundAgainByTheStartOfItsUuid) {
  const std::string uuid = *device_->info().uuid;
  EXPECT_EQ(*open_device(parse_device(uuid.substr(0, 12)))->info().uuid, uuid);
  EXPECT_THAT(error_of<DeviceError>([] { open_device(parse_device("cuda:9999")); }),
              HasSubstr("no such GPU"));
}

}  // namespace
}  // namespace perclock::internal
