#include "support/real_devices.hpp"
#include "support/runs.hpp"
#include "support/simulated_gpu.hpp"
#include "tools/devices/check.hpp"
#include "tools/devices/timer_check.hpp"

namespace perclock::internal {
namespace {

// The names of the checks that fail on a card where a chain of so many steps takes those cycles.
std::vector<std::string> failures(const std::function<double(int)>& cycles) {
  std::vector<KernelModel> chains;
  for (const int steps : timer_check_steps)
    chains.push_back({.cycles = cycles(steps), .draw = 0.1});
  std::vector<std::string> names;
  for (const DeviceCheck& check :
       judge_timer(simulate(chains, only(RegimeChoice::interleaved, 1)))) {
    if (check.outcome != CheckOutcome::passed) names.push_back(check.name);
  }
  return names;
}

TEST(TimerCheck, PassesWhereAStepAlwaysCostsTheSame) {
  EXPECT_THAT(failures([](int steps) { return 2000 + 4.0 * steps; }), IsEmpty());
  EXPECT_EQ(judge_timer_rate(0.1, 0.10005).outcome, CheckOutcome::passed);
}

TEST(TimerCheck, FailsATimerThatRoundsOrRunsSlow) {
  const auto rounded = [](int steps) { return 3000 * std::ceil((2000 + 4.0 * steps) / 3000); };
  EXPECT_THAT(failures(rounded), Contains(HasSubstr("short calls")));
  EXPECT_THAT(failures([](int steps) { return 400e3 + 4.0 * steps; }),
              ElementsAre(HasSubstr("in time"), HasSubstr("in cycles")));
  EXPECT_EQ(judge_timer_rate(0.0977, 0.1).outcome, CheckOutcome::failed);
}

TEST(WorkloadCheck, NamesTheCaseThatFails) {
  const std::unique_ptr<Device> host = open_device(parse_device("host"));
  EXPECT_EQ(check_workloads(*host, "some", {"spin", "copy,bytes=1MB"}).outcome,
            CheckOutcome::passed);
  const DeviceCheck check = check_workloads(*host, "some", {"spin", "nvfp4,variant=mma"});
  EXPECT_EQ(check.outcome, CheckOutcome::failed);
  EXPECT_THAT(check.detail, testing::StartsWith("nvfp4,variant=mma: "));
}

}  // namespace
}  // namespace perclock::internal
