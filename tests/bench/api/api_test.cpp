// The public API, through the shared library and its public headers alone.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <sstream>
#include <thread>

#include "perclock/perclock.hpp"

namespace {

using perclock::Case;
using perclock::DType;
using perclock::InputError;
using perclock::Options;
using perclock::Result;
using perclock::Stream;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

Options few_calls() { return {.device = "host", .calls = 10}; }

void nothing(Stream /*stream*/) {}

std::vector<std::string> codes(const Result& result) {
  std::vector<std::string> all;
  for (const perclock::Finding& finding : result.findings()) all.push_back(finding.code);
  return all;
}

perclock::Array array_of(std::vector<float>& values) {
  return {values.data(), DType::f32, {std::ssize(values)}};
}

TEST(Api, ComparesCallablesWithWorkloadStringsAndFindsEachByName) {
  const Result result = perclock::compare(
      {{"string", "spin,steps=1000"}, {.name = "mine", .work = nothing, .flops = 6}}, few_calls());
  EXPECT_TRUE(result.complete());
  EXPECT_EQ(result.comparison().baseline, "string");
  EXPECT_EQ(result.comparison("mine").verdict, result.verdict());
  const perclock::Measurement mine = result.measurement("mine");
  EXPECT_EQ(mine.blocks, 5);
  const perclock::Estimate missing;
  EXPECT_NEAR(mine.flops_per_s.value_or(missing).value * mine.time_s.value_or(missing).value, 6,
              1e-9);
  EXPECT_FALSE(mine.energy_j);
  EXPECT_THAT([&] { result.measurement("yours"); }, ThrowsMessage<InputError>(HasSubstr("mine")));
  EXPECT_THAT(result.to_json(), HasSubstr("perclock/1"));
  EXPECT_THAT((std::ostringstream() << result).str(), HasSubstr("\"mine\""));
}

TEST(Api, SeveralCallablesTakeTurns) {
  std::vector<int> order;
  std::vector<perclock::Call> calls;
  for (const int i : {0, 1, 2}) calls.emplace_back([&order, i](Stream) { order.push_back(i); });
  perclock::measure(calls, few_calls());
  ASSERT_GE(order.size(), 10U);
  for (std::size_t i = order.size() - 9; i < order.size(); ++i) {
    EXPECT_EQ(order[i], (order[i - 1] + 1) % 3);
  }
}

TEST(Api, PoisonCatchesACallThatWritesOnlyOnce) {
  for (const bool cheats : {false, true}) {
    std::vector<float> out(4);
    bool done = false;
    const Result result = perclock::measure(Case{.work =
                                                     [&](Stream) {
                                                       if (!std::exchange(done, cheats))
                                                         std::ranges::fill(out, 7.F);
                                                     },
                                                 .check = [&] { return out[3] == 7; },
                                                 .outputs = {array_of(out)}},
                                            few_calls());
    EXPECT_EQ(codes(result), std::vector<std::string>(cheats ? 1 : 0, "wrong_output"));
  }
}

TEST(Api, NamesZeroedOperands) {
  std::vector<float> normal(10'000);
  std::vector<float> zeros(normal.size());
  std::mt19937 random(1);
  std::ranges::generate(normal, [&] { return std::normal_distribution<float>()(random); });
  const auto against = [&](std::vector<float>& other) {
    return codes(perclock::compare({{.name = "a", .work = nothing, .operands = {array_of(normal)}},
                                    {.name = "b", .work = nothing, .operands = {array_of(other)}}},
                                   few_calls()));
  };
  EXPECT_THAT(against(zeros), ElementsAre("operands_differ", "degenerate_operands"));
  EXPECT_THAT(against(normal), IsEmpty());
}

TEST(Api, WhateverACallableThrowsReachesTheCaller) {
  for (const int fatal_call : {1, 9}) {
    int calls = 0;
    const perclock::Call throws = [&](Stream) {
      if (++calls == fatal_call) throw std::out_of_range("mine");
    };
    EXPECT_THROW(perclock::measure(throws, few_calls()), std::out_of_range);
  }
}

TEST(Api, AStopKeepsWhatWasMeasured) {
  int asked = 0;
  const Result result = perclock::measure(
      "spin,steps=1000",
      {.device = "host", .calls = 10'000, .stop_requested = [&] { return ++asked > 40; }});
  EXPECT_FALSE(result.complete());
  EXPECT_GT(result.measurement().blocks, 0);
}

TEST(Api, RunsFromSeveralThreadsNeverOverlap) {
  std::vector<int> callers;
  const auto run = [&](int id) {
    perclock::measure(perclock::Call([&](Stream) {
                        callers.push_back(id);
                        std::this_thread::yield();
                      }),
                      few_calls());
  };
  {
    const std::jthread first(run, 1);
    const std::jthread second(run, 2);
  }
  callers.erase(std::ranges::unique(callers).begin(), callers.end());
  EXPECT_EQ(callers.size(), 2U);
}

TEST(Api, SweepsAFunctionOverAGridAndRecordsWhatThrows) {
  const Result result = perclock::sweep(
      [](const std::map<std::string, std::string>& values) {
        if (values.at("m") == "2" && values.at("n") == "a") throw std::out_of_range("mine");
        return Case{.work = nothing};
      },
      {{"m", {"1", "2"}}, {"n", {"a", "b"}}}, few_calls());
  EXPECT_EQ(result.measurements().size(), 3U);
  EXPECT_EQ(result.measurement("m=2,n=b").factors.at("n"), "b");
  EXPECT_EQ(result.comparison("m=2,n=b").baseline, "m=1,n=a");
  EXPECT_THAT(result.failures(), ElementsAre(testing::FieldsAre("m=2,n=a", "mine")));
  EXPECT_FALSE(result.best());
}

TEST(Api, TuneDropsACandidateThatFailsItsCheck) {
  const Result result =
      perclock::tune({{.name = "wrong", .work = nothing, .check = [] { return false; }},
                      {.name = "right", .work = "spin,steps=1000"}},
                     perclock::Objective::time, few_calls());
  EXPECT_EQ(result.best(), "right");
  EXPECT_EQ(result.measurement().experiment, "confirm");
}

TEST(Api, RefusesBadRequestsByName) {
  const auto refused = [](const Case& subject, const Options& options, const char* says) {
    EXPECT_THAT([&] { perclock::measure(subject, options); },
                ThrowsMessage<InputError>(HasSubstr(says)));
  };
  refused({}, few_calls(), "nothing to call");
  refused({.work = nothing, .flops = -1}, few_calls(), "flops=-1");
  refused({.work = "spin", .flops = 1}, few_calls(), "describes itself");
  refused({.work = nothing}, {.device = "gpu"}, "device=gpu");
  refused({.work = nothing}, {.device = "host", .budget_s = 1, .calls = 5}, "not both");
  refused({.work = "py,file=README.md"}, few_calls(), "only from Python");
}

}  // namespace
