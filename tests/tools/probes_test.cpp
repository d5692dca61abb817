#include <cuda_bf16.h>

#include "support/expect.hpp"
#include "support/runs.hpp"
#include "tools/peak/probes/reference.hpp"
#include "tools/peak/result.hpp"

namespace perclock::internal {
namespace {

template <class T>
std::span<const std::byte> bytes(const std::vector<T>& values) {
  return std::as_bytes(std::span(values));
}

// By the PTX manual, thread 6 holds rows 1 and 9 of columns 4 and 5, in four registers.
constexpr std::size_t row_9_column_4 = 2 * 32 + 6;

TEST(ProbeSums, AreRightOnlyInTheRegisterThatThePtxManualNames) {
  std::vector<__nv_bfloat16> a(std::size_t{16} * 16, 0.0F);
  std::vector<__nv_bfloat16> b(std::size_t{8} * 16, 0.0F);
  a[9 * 16 + 3] = 1.5F;
  b[4 * 16 + 3] = -2.0F;
  std::vector<float> sums(std::size_t{4} * 32);
  const auto wrong = [&] {
    return check_sums(find_probe("mma.bf16"), {bytes(a), bytes(b), bytes(sums)}, 8).wrong;
  };
  EXPECT_EQ(wrong(), 1);
  sums[row_9_column_4] = -24;
  EXPECT_EQ(wrong(), 0);
  sums[row_9_column_4] = -21;  // one step was skipped
  EXPECT_EQ(wrong(), 1);
}

TEST(ProbeSums, OfSparseNvfp4PairEachKeptCodeWithItsPlaceInB) {
  std::vector<std::uint8_t> a(std::size_t{16} * 32);
  std::vector<std::uint8_t> b(std::size_t{8} * 64);
  a[9 * 32 + 2] = 0xF0;  // -6 is the sixth that is kept, so it stands at 9
  b[4 * 64 + 4] = 0x10;  // 0.5, at 9
  b[4 * 64 + 2] = 0x70;  // 6, at 5, which is skipped
  std::vector<float> sums(std::size_t{4} * 32);
  sums[row_9_column_4] = -3;
  const Check check =
      check_sums(find_probe("mma.nvfp4.sparse"), {bytes(a), bytes(b), bytes(sums)}, 1);
  EXPECT_EQ(check.elements, 128);
  EXPECT_EQ(check.wrong, 0);
}

// Four warps of 1,000 instructions in 8,000 cycles.
ProbeResult ran(std::string_view name, std::string_view arch) {
  ProbeResult probe = describe_probe(find_probe(name), parse_arch(arch));
  probe.sass = std::vector{LoopCount{1, probe.expected_per_trip.value_or(0)}};
  probe.check = Check{.elements = 1};
  probe.runs = {{false, 132, 4, 1, 1000, 8000}};
  return probe;
}

std::vector<std::string> peak_probes(std::string_view arch) {
  PeakResult result;
  for (const Probe& probe : all_probes()) result.probes.push_back(ran(probe.name, arch));
  std::vector<std::string> names;
  for (const MeasuredPeak& peak : measured_peaks(result)) names.push_back(peak.probe);
  return names;
}

TEST(ProbeRates, AreWithheldIfTheLoopLostWorkOrTheSumsAreWrong) {
  ProbeResult probe = ran("mma.e4m3", "sm_90a");
  EXPECT_DOUBLE_EQ(*rates_of(probe, false).flop_per_clk_sm, 2 * 16 * 8 * 32 * 4 / 8.0);
  EXPECT_DOUBLE_EQ(*rates_of(probe, false).latency_cycles, 8);
  probe.sass = std::vector{LoopCount{1, 3}};
  EXPECT_THAT(rates_of(probe, false).flop_per_clk_sm.reason(), HasSubstr("left 3 HMMA"));
  probe = ran("mma.e4m3", "sm_90a");
  probe.check = Check{.elements = 1, .wrong = 1};
  EXPECT_THAT(rates_of(probe, false).flop_per_clk_sm.reason(), HasSubstr("sums are wrong"));
}

TEST(MeasuredPeaks, ComeOnlyFromAnArchitecturesFastestInstructions) {
  EXPECT_THAT(peak_probes("sm_90a"), ElementsAre("wgmma.f16", "wgmma.bf16", "wgmma.tf32",
                                                 "wgmma.e4m3", "wgmma.s8", "mma.f64.m16"));
  EXPECT_THAT(peak_probes("sm_100a"), ElementsAre());
  EXPECT_THAT(peak_probes("sm_103a"), ElementsAre());
  EXPECT_THAT(peak_probes("sm_120a"), AllOf(Contains("mma.mxfp8"), Not(Contains("mma.e4m3"))));
}

TEST(MeasuredPeaks, NeedCountedSassAndBesideAnotherProcessTwoRunsThatAgree) {
  PeakResult result{.probes = {ran("wgmma.bf16", "sm_90a")}, .shared_device = true};
  result.probes[0].runs.push_back({true, 132, 4, 1, 1000, 7900});
  EXPECT_TRUE(measured_peaks(result).empty());
  result.probes[0].runs.back().cycles = 7990;
  EXPECT_EQ(measured_peaks(result).size(), 1U);
  result.probes[0].runs.pop_back();
  EXPECT_TRUE(measured_peaks(result).empty());
  result.shared_device = false;
  EXPECT_EQ(measured_peaks(result).size(), 1U);
  result.probes[0].sass = Unknown{"no disassembler"};
  EXPECT_TRUE(measured_peaks(result).empty());
}

TEST(MeasuredPeaks, SetTheEfficiencyOfTheirOwnTypeAndSurviveTheResultFile) {
  Result result = recorded("h100_self");
  const double nominal = result.measurements.at(0).efficiency->value;
  const auto with = [&](DType dtype) {
    result.recording.measured_peaks = {{{dtype}, 4000, "wgmma.x"}};
    return result_from_json(result_to_json(result)).measurements.at(0);
  };
  EXPECT_NEAR(with(DType::bf16).efficiency->value, nominal * 4096 / 4000, 1e-9);
  EXPECT_EQ(with(DType::bf16).peak->source, "measured, with wgmma.x");
  EXPECT_THAT(with(DType::e4m3).peak->source, HasSubstr("nominal"));
}

}  // namespace
}  // namespace perclock::internal
