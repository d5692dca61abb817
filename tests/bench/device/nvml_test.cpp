#include "bench/device/cuda/nvml.hpp"

#include <thread>

#include "support/expect.hpp"
#include "support/fake_nvml.hpp"

namespace perclock::internal {
namespace {

class Nvml : public testing::Test {
 protected:
  void SetUp() override { fake_nvml() = {}; }
  void TearDown() override { EXPECT_EQ(fake_nvml().open_sessions, 0); }

  static NvmlGpu second_gpu() { return {"GPU-bbbb", "00000000:0b:00.0", fake_nvml_file}; }
};

TEST_F(Nvml, ReadsTheGpuWithThatUuidInSiUnits) {
  const NvmlGpu gpu = second_gpu();
  EXPECT_EQ(*gpu.sm_clock_hz(), 1980e6);
  EXPECT_EQ(*gpu.memory_clock_hz(), 2619e6);
  EXPECT_EQ(*gpu.power_w(), 650.5);
  EXPECT_EQ(*gpu.power_limit_w(), 700);
  EXPECT_EQ(*gpu.temperature_c(), 41);
  EXPECT_EQ(*gpu.event_reasons(), 4U);
  EXPECT_EQ(*gpu.driver_version(), "580.0");
  EXPECT_FALSE(gpu.is_partitioned());
}

TEST_F(Nvml, FindsAMigInstancesBoardAndMarksItsFiguresBoardWide) {
  fake_nvml().gpus[0].mig = true;
  const NvmlGpu gpu("GPU-the-instances-own", "00000000:0a:00.0", fake_nvml_file);
  EXPECT_EQ(*gpu.sm_clock_hz(), 1410e6);
  EXPECT_TRUE(Sampler(gpu, Stopwatch()).stop().board_wide);
}

TEST_F(Nvml, RefusesAnUnknownGpuRatherThanReadAnother) {
  EXPECT_THAT(
      error_of<DeviceError>([] { NvmlGpu("GPU-cccc", "00000000:0c:00.0", fake_nvml_file); }),
      HasSubstr("Not Found"));
}

TEST_F(Nvml, NamesAMissingLibraryAndAMissingFunction) {
  EXPECT_THAT(error_of<DeviceError>([] { NvmlGpu("", "", "libno-such-nvml.so"); }),
              HasSubstr("libno-such-nvml.so"));
  EXPECT_THAT(second_gpu().lockable_clocks_mhz().reason(), HasSubstr("nvmlDeviceGetMaxClockInfo"));
}

TEST_F(Nvml, FallsBackToAveragePower) {
  fake_nvml().unsupported = {"nvmlDeviceGetFieldValues"};
  EXPECT_EQ(*second_gpu().power_w(), 600);
}

TEST_F(Nvml, CountsOtherProcessesWhateverIdsAContainerShows) {
  FakeNvml::Gpu& state = fake_nvml().gpus[1];
  EXPECT_EQ(*second_gpu().other_processes(), 0);
  state.compute_pids = {1, 1};
  EXPECT_EQ(*second_gpu().other_processes(), 1);
  state.compute_pids = {10, 11};
  state.graphics_pids = {11, 12};
  EXPECT_EQ(*second_gpu().other_processes(), 2);
  state.compute_pids = {};
  EXPECT_FALSE(second_gpu().other_processes());
}

TEST_F(Nvml, SamplingLosesAnUnsupportedFieldAlone) {
  fake_nvml().unsupported = {"nvmlDeviceGetTemperature"};
  const NvmlGpu gpu = second_gpu();
  const int reads_before = fake_nvml_energy_reads();
  Sampler sampler(gpu, Stopwatch());
  while (fake_nvml_energy_reads() < reads_before + 3) std::this_thread::yield();
  const Telemetry telemetry = sampler.stop();

  ASSERT_GE(telemetry.samples.size(), 4U);
  EXPECT_THAT(telemetry.unknown,
              ElementsAre(testing::Pair("temperature_c", HasSubstr("Not Supported"))));
  for (int joules = reads_before; const TelemetrySample& sample : telemetry.samples) {
    EXPECT_FALSE(sample.temperature_c);
    EXPECT_EQ(sample.sm_clock_hz, 1980e6);
    EXPECT_EQ(sample.energy_j, ++joules);
  }
  EXPECT_EQ(telemetry.samples.back().other_processes, 0);
}

}  // namespace
}  // namespace perclock::internal
