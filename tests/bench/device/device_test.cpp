#include <numeric>

#include "bench/device/cuda/stamp.hpp"
#include "bench/device/host/host_device.hpp"
#include "bench/device/workload.hpp"
#include "bench/model/window.hpp"
#include "support/expect.hpp"
#include "support/fake_kernel.hpp"

namespace perclock::internal {
namespace {

TEST(Stamps, AreMatchedBySmWhateverBlockRanThere) {
  // Each SM's counter has its own origin. SM 9 is in the first stamp only, and SM 140 in the last.
  const std::vector<Stamp> begin{{1'000, 5'000, 0}, {900'000, 5'032, 7}, {5, 5'000, 9}};
  const std::vector<Stamp> end{
      {902'010, 6'032, 7}, {77, 6'000, 140}, {2'990, 6'000, 0}, {2'995, 6'000, 0}};
  const Timing timing = timing_between(begin, end, 4'000);
  EXPECT_EQ(timing.sms, 2);
  EXPECT_EQ(timing.cycles, 2000);
  EXPECT_DOUBLE_EQ(timing.elapsed_s, 1e-6);
  EXPECT_DOUBLE_EQ(timing.start_s, 1016e-9);
}

TEST(Stamps, OfACoarseTimerGetTheirTimesFromTheCyclesSinceItStepped) {
  // At 2 GHz, SM 3 takes its stamp 1,500 ns after a step, and SM 5 1,300 ns before one. SM 6 has no
  // ticks, and the counter of SM 7 has paused.
  const std::vector<Stamp> ticks{{100, 1'024, 3},     {6'244, 4'096, 3}, {9'000, 7'168, 5},
                                 {15'144, 10'240, 5}, {0, 1'024, 7},     {6'144, 4'096, 7}};
  std::vector<Stamp> stamps{
      {9'244, 5'120, 3}, {6'400, 5'120, 5}, {1, 5'120, 6}, {6'200, 5'120, 7}, {1, 5'120, 99}};
  interpolate_times(stamps, ticks, 1'024);
  std::vector<std::int64_t> times_ns;
  for (const Stamp& stamp : stamps) times_ns.push_back(stamp.time_ns);
  EXPECT_THAT(times_ns, ElementsAre(5'596, 5'868, 5'632, 5'632, 5'632));
}

TEST(Stamps, WithNoSmInCommonGiveTheTimeAndNoCycles) {
  const std::vector<Stamp> begin{{0, 0, 1}};
  const std::vector<Stamp> end{{9, 9, 2}};
  const Timing timing = timing_between(begin, end, 0);
  EXPECT_EQ(timing.sms, 0);
  EXPECT_EQ(timing.cycles, std::nullopt);
  EXPECT_DOUBLE_EQ(timing.elapsed_s, 9e-9);
}

TEST(Rotation, CoversThreeCachesWithLittleToSpare) {
  expect_property([] {
    const auto cache = *rc::gen::inRange<std::uint64_t>(1 << 20, 130 << 20);
    const auto bytes = *rc::gen::inRange<std::uint64_t>(3 * cache / 2000, 4 * cache);
    const std::uint64_t copies = copies_for(bytes, cache, Cache::cold);
    RC_ASSERT(copies * bytes >= 3 * cache);
    RC_ASSERT(4 * (copies - 1) * bytes <= 15 * cache + bytes);
    RC_ASSERT(copies_for(bytes, cache, Cache::warm) == 1);
  });
}

TEST(Rotation, WindowsTileTheCopiesAndStayNearTheWantedLength) {
  for (std::uint64_t bytes = 1000; bytes < 400'000'000; bytes += bytes / 3) {
    const int copies = copies_for(bytes, 50 << 20, Cache::cold);
    for (const double wanted : {0.2, 1.0, 3.0, 17.0, 250.0, 1500.0, 1e9}) {
      const int calls = tiling_calls(wanted, copies, 2048);
      EXPECT_EQ(std::lcm(calls, copies), std::max(calls, copies));
      EXPECT_LE(calls, 2048);
      // At worst the choice is between 1 call and 7.
      EXPECT_LE(std::abs(std::log(calls / std::clamp(wanted, 1.0, 2048.0))), std::log(7) / 2);
    }
  }
}

TEST(HostDevice, RunsThePlannedCallsAndHasCyclesOrAReason) {
  const auto host = open_host_device();
  FakeKernel kernel({}, {.copies = 3});
  const EnqueueWindow window = host->prepare(
      {.workload = &kernel, .calls = 4, .first_copy = 1, .flush = true, .prime = true});
  window();
  const std::vector<Timing> timings = host->collect();

  EXPECT_THAT(*kernel.history, ElementsAre(1, 2, 0, 1, 2, 0, 1));
  ASSERT_EQ(timings.size(), 1U);
  EXPECT_LE(end_s(timings[0]), host->now_s());
  EXPECT_THAT(host->collect(), IsEmpty());
  if (!host->info().cycle_counter) {
    EXPECT_FALSE(timings[0].cycles);
    EXPECT_THAT(host->info().cycle_counter.reason(), Not(IsEmpty()));
  }
}

}  // namespace
}  // namespace perclock::internal
