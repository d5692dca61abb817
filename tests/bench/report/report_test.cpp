#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/files.hpp"
#include "base/text.hpp"
#include "bench/analysis/analyse.hpp"
#include "bench/analysis/summary.hpp"
#include "bench/report/terminal.hpp"
#include "support/expect.hpp"
#include "support/runs.hpp"

namespace perclock::internal {
namespace {

namespace fs = std::filesystem;

TEST(ResultFile, AnalysedAgainGivesTheSameFile) {
  const std::string text =
      result_to_json(simulate({hot_gemm, cool_gemm}, only(RegimeChoice::both)));
  EXPECT_TRUE(result_to_json(result_from_json(text)) == text);
}

TEST(ResultFile, WritesNullWithAReasonForWhatWasNotMeasured) {
  const auto file = nlohmann::json::parse(
      result_to_json(simulate({hot_gemm}, only(RegimeChoice::interleaved, 0.1))));
  const auto& m = file.at("measurements").at(0);
  EXPECT_TRUE(m.at("energy_j").is_null());
  EXPECT_EQ(m.at("unknown").at("energy_j"), "energy needs the sustained regime, on a GPU");
  EXPECT_LT(m.at("time_s").at("low"), m.at("time_s").at("high"));
}

TEST(ResultFile, RefusesAnotherSchemaAndACutOffFile) {
  EXPECT_THAT(error_of([] { result_from_json(R"({"schema": "perclock/2"})"); }),
              HasSubstr("perclock/2"));
  EXPECT_THAT(error_of([] { result_from_json(R"({"schema": "perc)"); }), HasSubstr("not a whole"));
}

TEST(Summary, LeadsWithTheVerdictAndSplitsIt) {
  const KernelModel better{.cycles = hot_gemm.cycles * 0.9, .draw = draw_for_clock_ratio(0.95)};
  EXPECT_THAT(
      summarise(simulate({hot_gemm, better}, only(RegimeChoice::sustained))),
      ElementsAre(
          testing::MatchesRegex(R"("b" is 5\.[0-9]% faster than "a" when sustained \(95%: .*\)\.)"),
          testing::MatchesRegex(
              R"(It needs (9\.9|10\.[01])% fewer cycles, and holds a [45]\..% lower clock\.)")));
}

TEST(Summary, CountsManyCandidatesAndNamesTheBest) {
  const Result result =
      simulate({hot_gemm, {.cycles = 2e6}, hot_gemm, {.cycles = 1e6}, {.cycles = 4e6}},
               only(RegimeChoice::interleaved));
  EXPECT_THAT(summarise(result),
              ElementsAre(HasSubstr("2 are faster, 1 is slower and 1 is the same"),
                          HasSubstr("\"d\" is 2.20× faster"), HasSubstr("fewer cycles")));
}

TEST(Terminal, RendersARunThatWasInterruptedAtAnyMoment) {
  for (int polls = 1; polls < 150; polls += 5) {
    int asked = 0;
    const Result result = simulate({hot_gemm, cool_gemm}, only(RegimeChoice::both),
                                   {.stop_requested = [&] { return ++asked == polls; }});
    const std::string text = render_for_terminal(study_of(result), 80);
    EXPECT_THAT(text, AllOf(testing::StartsWith("Incomplete: "), Not(HasSubstr("nan")),
                            Not(HasSubstr("inf"))));
    EXPECT_EQ(nlohmann::json::parse(result_to_json(result)).at("complete"), false);
  }
}

TEST(Terminal, KeepsForTheDetailsWhatDoesNotBearOnTheAnswer) {
  const auto study_with = [](double cycle_ratio) {
    const KernelModel rival{.cycles = hot_gemm.cycles / cycle_ratio,
                            .draw = draw_for_clock_ratio(1.05)};
    return study_of(simulate({hot_gemm, rival}, {}));
  };
  EXPECT_THAT(render_for_terminal(study_with(1), {}), HasSubstr("regimes_disagree"));
  const Study far_apart = study_with(3);
  EXPECT_THAT(render_for_terminal(far_apart, {}), Not(HasSubstr("regimes_disagree")));
  EXPECT_THAT(render_for_terminal(far_apart, {}, Length::whole),
              AllOf(HasSubstr("regimes_disagree"), Not(HasSubstr("sudo"))));
}

TEST(Terminal, FitsTablesAndProseToANarrowWindow) {
  const Study study = study_of(simulate({hot_gemm, hot_gemm}, {}));
  const std::string text =
      render_for_terminal(study, 40) + render_for_terminal(study, 40, Length::whole);
  for (const std::string_view line : split(text, '\n')) EXPECT_LE(display_width(line), 40U) << line;
  EXPECT_THAT(text, AllOf(HasSubstr("energy"), HasSubstr("verdict")));
}

class OutputFile : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder_); }
  void TearDown() override { fs::remove_all(folder_); }

  fs::path folder_ = fs::path(testing::TempDir()) / ("perclock-test-" + std::to_string(getpid()));
};

TEST_F(OutputFile, ReplacesTheFileBehindALinkAndKeepsItsPermissions) {
  write_atomically(folder_ / "real.json", "old");
  fs::permissions(folder_ / "real.json", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("real.json", folder_ / "link.json");
  fs::create_hard_link(folder_ / "real.json", folder_ / "reader");
  check_writable(folder_ / "link.json");
  write_atomically(folder_ / "link.json", "new");

  EXPECT_EQ(read_file(folder_ / "real.json"), "new");
  EXPECT_EQ(read_file(folder_ / "reader"), "old");  // so it was never written in place
  EXPECT_TRUE(fs::is_symlink(folder_ / "link.json"));
  EXPECT_EQ(fs::status(folder_ / "real.json").permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder_), {}), 3);
}

TEST_F(OutputFile, IsRefusedAheadIfItCannotBeWritten) {
  fs::create_symlink("loop", folder_ / "loop");
  EXPECT_THAT(error_of([&] { check_writable(folder_ / "no" / "r.json"); }),
              HasSubstr("No such file"));
  EXPECT_THAT(error_of([&] { check_writable(folder_); }), HasSubstr("not a folder"));
  EXPECT_THAT(error_of([&] { check_writable(folder_ / "loop"); }), HasSubstr("symbolic links"));
}

TEST(Summary, WarnsOfPlacementBesideAWinnerOnTheHostUnlessTheBufferIsShared) {
  Recording recording =
      simulate({hot_gemm, {.cycles = 2e6}}, only(RegimeChoice::interleaved, 0.3)).recording;
  recording.environment.device.kind = DeviceKind::host;
  const auto summary_with = [&](std::uint64_t address) {
    recording.cases[0].description.operands = {{.address = 4096}};
    recording.cases[1].description.operands = {{.address = address}};
    return summarise(analyse(recording));
  };
  EXPECT_THAT(summary_with(8192), Contains(HasSubstr("separate buffers")));
  EXPECT_THAT(summary_with(4096), Not(Contains(HasSubstr("separate buffers"))));
}

}  // namespace
}  // namespace perclock::internal
