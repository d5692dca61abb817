#include <map>
#include <numeric>
#include <random>

#include "bench/stats/interval.hpp"
#include "bench/stats/order.hpp"
#include "bench/stats/settling.hpp"
#include "support/expect.hpp"

namespace perclock::internal {
namespace {

TEST(Median, IsTheUpperMiddleOfAnEvenNumber) {
  EXPECT_EQ(median({9, 1, 4}), 4);
  EXPECT_EQ(median({9, 1, 4, 2}), 4);
}

// The standard fixes this generator's output. Its first three are 2, 0 and 0 modulo 4, 3 and 2.
TEST(PortableShuffle, GivesASeedOneOrder) {
  std::mt19937_64 random(std::mt19937_64::default_seed);
  std::vector items{0, 1, 2, 3};
  portable_shuffle(items, random);
  EXPECT_THAT(items, ElementsAre(1, 3, 0, 2));
}

TEST(BalancedOrder, GivesEachCaseEveryPositionAndEveryPredecessorEquallyOften) {
  for (std::size_t cases = 2; cases <= 64; ++cases) {
    BalancedOrder order(cases, cases);
    std::vector<int> positions(cases * cases);
    std::vector<int> successions(cases * cases);
    for (std::size_t i = 0; i < 2 * cases; ++i) {
      const std::vector<std::size_t> round = order.next_round();
      for (std::size_t at = 0; at < cases; ++at) {
        ++positions[round[at] * cases + at];
        if (at > 0) ++successions[round[at - 1] * cases + round[at]];
      }
    }
    for (std::size_t i = 0; i < cases; ++i) successions[i * cases + i] += 2;
    EXPECT_THAT(positions, Each(2)) << cases;
    EXPECT_THAT(successions, Each(2)) << cases;
  }
}

TEST(BalancedOrder, MirrorsEachRoundAndFollowsItsSeed) {
  expect_property([](std::uint64_t seed) {
    const auto cases = *rc::gen::inRange<std::size_t>(2, 65);
    BalancedOrder order(cases, seed);
    const std::vector<std::size_t> first = order.next_round();
    RC_ASSERT(order.next_round() == std::vector(first.rbegin(), first.rend()));
    RC_ASSERT(BalancedOrder(cases, seed).next_round() == first);
  });
  EXPECT_NE(BalancedOrder(16, 1).next_round(), BalancedOrder(16, 2).next_round());
}

TEST(MeanInterval, MatchesStudentsTable) {
  // The mean is 5, the standard error is sqrt(20/3)/2, and t(0.975, 3) is 3.182446.
  const Estimate estimate = mean_interval(std::vector{2.0, 4.0, 6.0, 8.0}, 0.05);
  EXPECT_DOUBLE_EQ(estimate.value, 5);
  EXPECT_NEAR(estimate.high - 5, 3.182446 * 1.290994, 1e-5);
  EXPECT_NEAR(5 - estimate.low, 3.182446 * 1.290994, 1e-5);
}

TEST(MeanInterval, OneSampleGivesAValueAndNoInterval) {
  const Estimate estimate = geometric_mean_interval(std::vector{3.0}, 0.05);
  EXPECT_DOUBLE_EQ(estimate.value, 3);
  EXPECT_FALSE(has_interval(estimate));
  EXPECT_FALSE(has_interval(1 / estimate));
}

TEST(MeanInterval, CoversUnderCorrelatedNoise) {
  std::mt19937_64 random(1);
  std::normal_distribution<double> gauss;
  int covered = 0;
  for (int run = 0; run < 1000; ++run) {
    std::vector<double> series(600);
    double level = gauss(random);
    for (double& sample : series) sample = level = 0.7 * level + gauss(random);
    const Estimate estimate = mean_interval(series, 0.05);
    covered += estimate.low <= 0 && 0 <= estimate.high ? 1 : 0;
  }
  EXPECT_GE(covered, 925);  // treating the samples as independent would cover about 590
}

TEST(RatioInterval, IsExactForProportionalSamples) {
  const Estimate ratio =
      ratio_interval(std::vector{1.0, 2.0, 6.0}, std::vector{2.0, 4.0, 12.0}, 0.05);
  EXPECT_NEAR(ratio.low, 0.5, 1e-12);
  EXPECT_NEAR(ratio.high, 0.5, 1e-12);
}

TEST(Stopping, KeepsCoverageAtEveryLevelOfNoise) {
  constexpr int runs = 4000;
  constexpr double margin = 0.005;
  std::mt19937_64 random(1);
  std::normal_distribution<double> gauss;
  for (const double noise : {0.0005, 0.001, 0.002, 0.003, 0.005, 0.01}) {
    int covered = 0;
    for (int run = 0; run < runs; ++run) {
      std::vector<double> ratios;
      Estimate estimate;
      for (int look = 4; look <= 10; look = next_look(look)) {
        while (std::ssize(ratios) < look) ratios.push_back(std::exp(noise * gauss(random)));
        estimate = geometric_mean_interval(ratios, miss_rate(/*stops_on_precision=*/true));
        if (precise_enough(estimate, margin)) break;
      }
      covered += estimate.low <= 1 && 1 <= estimate.high ? 1 : 0;
    }
    EXPECT_GE(covered, 0.945 * runs) << "noise " << noise;
  }
}

std::vector<Window> tenths_of_a_second(const std::vector<double>& clocks_hz) {
  std::vector<Window> windows;
  for (const double clock_hz : clocks_hz) {
    windows.push_back({.timing = {0.1 * static_cast<double>(windows.size()), 0.1, 0.1 * clock_hz}});
  }
  return windows;
}

TEST(Settling, IgnoresTheCycleAndSeesTheTrend) {
  std::vector<double> clocks_hz(25);
  for (std::size_t i = 0; i < clocks_hz.size(); ++i) clocks_hz[i] = i % 10 < 3 ? 1200e6 : 1400e6;
  EXPECT_EQ(windows_in_last(tenths_of_a_second(clocks_hz), 1), 10U);
  EXPECT_NEAR(clock_movement(tenths_of_a_second(clocks_hz), 10).value_or(1), 0, 1e-12);
  for (std::size_t i = 15; i < clocks_hz.size(); ++i) clocks_hz[i] *= 0.97;
  EXPECT_NEAR(clock_movement(tenths_of_a_second(clocks_hz), 10).value_or(1), 0.03, 1e-12);
  EXPECT_FALSE(clock_movement(tenths_of_a_second(clocks_hz), 22));
}

}  // namespace
}  // namespace perclock::internal
