#include "bench/device/cuda/trace.hpp"

#include "support/expect.hpp"

namespace perclock::internal {
namespace {

constexpr std::uint32_t default_stream = 7;
constexpr std::uint32_t measured_stream = 13;
constexpr std::uint32_t side_stream = 21;

Activity kernel(const std::string& name, std::uint64_t start_ns, std::uint64_t end_ns,
                std::uint32_t stream = measured_stream) {
  return {start_ns, end_ns, stream, Kernel{.name = name}};
}

// A set-up and a flush, the marker, the blocking kernel, and two stamps at 1,000 and 2,000 ns.
Trace trace_with(std::vector<Activity> activities) {
  activities.insert(
      activities.end(),
      {kernel("set_up", 10, 20), kernel("perclock::flush_kernel", 30, 40),
       kernel("perclock::stamp_kernel", 50, 60, default_stream),
       kernel("perclock::blocking_kernel", 100, 990), kernel("perclock::stamp_kernel", 1000, 1010),
       kernel("perclock::stamp_kernel", 2000, 2010),
       kernel("perclock::publish_kernel", 2020, 2030)});
  std::ranges::sort(activities, {}, &Activity::start_ns);
  return *read_trace(activities);
}

TEST(Trace, HoldsTheCallsKernelsAndCopiesAndNothingOfTheLeadIn) {
  const Trace trace = trace_with({kernel("first", 1100, 1200),
                                  {1300, 1400, measured_stream},
                                  kernel("my::stamp_kernel", 1500, 1600)});
  ASSERT_EQ(trace.kernels.size(), 2U);
  EXPECT_EQ(trace.kernels[0].name, "first");
  EXPECT_EQ(trace.kernels[1].name, "my::stamp_kernel");
  EXPECT_EQ(trace.transfers, 1);
  EXPECT_EQ(trace.escaped, 0);
}

TEST(Trace, WorkOnAnotherStreamEscapesUnlessItLiesBetweenTheStamps) {
  EXPECT_EQ(trace_with({kernel("forked", 1100, 1900, side_stream)}).escaped, 0);
  EXPECT_EQ(trace_with({kernel("never joined", 1100, 5000, side_stream)}).escaped, 1);
  const Trace early = trace_with({kernel("never forked", 200, 450, side_stream)});
  EXPECT_EQ(early.escaped, 1);
  EXPECT_DOUBLE_EQ(early.escaped_s, 250e-9);
  EXPECT_FALSE(early.on_default_stream);
}

TEST(Trace, CountsGapsOnlyWhereNothingRuns) {
  const Trace trace = trace_with({kernel("long", 1100, 1500),
                                  kernel("beside it", 1200, 1300, side_stream),
                                  {1550, 1600, measured_stream},
                                  kernel("last", 1700, 1800)});
  EXPECT_DOUBLE_EQ(trace.gaps_s.value_or(0), 150e-9);
  EXPECT_DOUBLE_EQ(trace.transfers_s.value_or(0), 50e-9);
}

TEST(Trace, AWindowIsBusyWhileAnyStreamRunsAfterItsOpeningStamp) {
  const std::vector<Activity> activities{
      kernel("set_up", 10, 90),           kernel("perclock::stamp_kernel", 100, 110),
      kernel("a", 200, 500, side_stream), kernel("b", 400, 600),
      kernel("c", 900, 950, side_stream), kernel("perclock::stamp_kernel", 2000, 2010)};
  EXPECT_DOUBLE_EQ(busy_in_last_window_s(activities), 450e-9);
}

TEST(Trace, NoticesTheDefaultStream) {
  EXPECT_TRUE(
      trace_with({kernel("forgot its stream", 1100, 1900, default_stream)}).on_default_stream);
}

TEST(Trace, IsUnknownIfRecordsWereLost) {
  const std::vector activities{kernel("mine", 1, 2), kernel("perclock::stamp_kernel", 3, 4)};
  EXPECT_FALSE(read_trace(activities));
}

}  // namespace
}  // namespace perclock::internal
