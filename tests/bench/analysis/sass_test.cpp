// The listings are written by hand, in the shapes that compilers give loops.

#include "bench/analysis/sass.hpp"

#include "support/expect.hpp"
#include "tools/peak/disassembler.hpp"
#include "tools/peak/result.hpp"
#include "tools/stalls/regions.hpp"

namespace perclock::internal {
namespace {

using enum Region;

struct Line {
  const char* text;
  std::uint64_t executed = 1;
  Region expected = whole;
};

// Line i is at 0x10 × i, and has 2^i samples, so that a sum says which lines are in it.
KernelCapture kernel_of(const std::vector<Line>& lines) {
  KernelCapture kernel;
  for (std::uint64_t i = 0; i < lines.size(); ++i) {
    kernel.code.push_back({0x10 * i, lines[i].text});
    kernel.counts.push_back({.samples = std::uint64_t{1} << i, .executed = lines[i].executed});
  }
  return kernel;
}

void expect_regions(const std::vector<Line>& lines, std::optional<std::uint64_t> chosen = {}) {
  const KernelStalls stalls = locate_stalls(kernel_of(lines), chosen);
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const auto holder = std::ranges::find_if(
        stalls.regions, [&](const RegionSamples& each) { return (each.samples >> i) % 2 == 1; });
    ASSERT_NE(holder, stalls.regions.end());
    EXPECT_EQ(name_of(holder->region), name_of(lines[i].expected)) << i << ": " << lines[i].text;
  }
}

TEST(Regions, ABranchBackFromARarePathIsNoLoop) {
  expect_regions(
      {{"@P0 BRA 0x30"}, {"IADD3 R0"}, {"EXIT"}, {"MOV R1"}, {"BRA 0x10"}, {"BRA 0x50", 0}});
}

TEST(Regions, TheShadowOfATakenBranchStaysInItsLoop) {
  KernelCapture kernel =
      kernel_of({{"IMAD R5", 100}, {"@P0 BRA 0x0", 100}, {"STG.E [R2]"}, {"EXIT"}});
  kernel.counts[2].reasons = {{"long_sb", 30}, {"selected", 100}, {"wait", 400}};
  kernel.counts[2].samples = 530;
  const std::vector<RegionSamples> regions = locate_stalls(kernel, {}).regions;
  ASSERT_EQ(regions.size(), 2U);
  EXPECT_EQ(regions[0].reasons, (SamplesByReason{{"selected", 99}, {"wait", 396}}));
  EXPECT_EQ(regions[1].reasons, (SamplesByReason{{"long_sb", 30}, {"selected", 1}, {"wait", 4}}));
  EXPECT_EQ(regions[1].samples, 35U + 8);
}

TEST(Regions, APollAtTheEndBelongsToTheLoopThatItHoldsUp) {
  expect_regions({{"S2R R0", 1, before},
                  {"SYNCS.PHASECHK.TRANS64.TRYWAIT P0", 10, loop},
                  {"@!P0 BRA 0x70", 10, loop},
                  {"FFMA R1", 10, loop},
                  {"@P1 BRA 0x10", 10, loop},
                  {"STG.E [R2]", 1, after},
                  {"EXIT", 1, after},
                  {"SYNCS.PHASECHK.TRANS64.TRYWAIT P0", 900, loop},
                  {"@!P0 BRA 0x70", 900, loop},
                  {"BRA 0x30", 9, loop}});
}

TEST(Regions, ATileLoopIsUnrolledOnceAndABusierProducerLiesBeside) {
  expect_regions({{"@P0 BRA 0x70", 2, before},
                  {"CS2R R4", 4, before},
                  {"HGMMA.64x256x16.F32.BF16 R24", 40, loop},
                  {"BRA.U UP0, 0x20", 40, loop},
                  {"STSM.16 [R2]", 4, after},
                  {"@P2 BRA 0x10", 4, after},
                  {"EXIT", 1, after},
                  {"UTMALDG.2D [UR8]", 400, beside},
                  {"@P1 BRA 0x70", 400, beside},
                  {"EXIT", 1, beside}});
}

TEST(Regions, AnEpilogueThatBranchesStraightBackIntoTheLoopComesAfterIt) {
  expect_regions({{"S2R R0", 1, before},
                  {"HGMMA.64x64x16.F32.BF16 R24", 40, loop},
                  {"@P0 BRA 0x10", 40, loop},
                  {"STSM.16 [R2]", 4, after},
                  {"@P1 EXIT", 4, after},
                  {"BRA 0x10", 3, after}});
}

TEST(Regions, ASubroutineGoesWithItsBusiestCallerAndADrainWithItsExit) {
  expect_regions({{"CALL.REL.NOINC 0x60", 1, before},
                  {"CALL.REL.NOINC 0x60", 10, loop},
                  {"@P0 BRA 0x10", 10, loop},
                  {"@P1 EXIT", 1, after},
                  {"EXIT", 1, after},
                  {"NOP", 0, after},
                  {"MUFU.RCP R0", 11, loop},
                  {"RET.REL.NODEC R4 0x0", 11, loop}});
}

TEST(Regions, ACallThatNeverReturnsIsAJump) {
  expect_regions({{"FFMA R0", 10, loop},
                  {"@P0 CALL.REL.NOINC 0x30", 10, loop},
                  {"BRA 0x0", 9, loop},
                  {"STG.E [R2]", 1, after},
                  {"EXIT", 1, after}});
}

TEST(Regions, TheMainLoopCanLieInASubroutine) {
  expect_regions({{"S2R R0", 1, before},
                  {"CALL.REL.NOINC 0x40", 1, before},
                  {"STG.E [R2]", 1, after},
                  {"EXIT", 1, after},
                  {"FFMA R0", 10, loop},
                  {"@P0 BRA 0x40", 10, loop},
                  {"RET.REL.NODEC R4 0x0", 1, after}});
}

TEST(Regions, TheCasesOfASwitchAreInItsLoop) {
  expect_regions({{"BRX R2 -0x10", 10, loop},
                  {"BRA 0x30", 5, loop},
                  {"FADD R0", 5, loop},
                  {"@P0 BRA 0x0", 10, loop},
                  {"EXIT", 1, after}});
}

TEST(Regions, TheUserCanChooseALesserLoopButNotAPlaceOutsideAll) {
  const std::vector<Line> lines{{"LDG.E R0", 2, loop},
                                {"@P0 BRA 0x0", 2, loop},
                                {"FFMA R1", 90, after},
                                {"@P1 BRA 0x20", 90, after},
                                {"EXIT", 1, after}};
  expect_regions(lines, 0x10);
  EXPECT_THROW(locate_stalls(kernel_of(lines), 0x40), InputError);
}

TEST(LoopCounts, LeaveOutWhatWasLiftedAndIncludeWhatIsCalled) {
  const Disassembly kernels = read_disassembly(R"(
.text.probe:
.L_x_0:
        /*0000*/                   HMMA.16816.F32 R4, R8, R2, RZ ;
.L_x_1:
        /*0010*/                   HMMA.16816.F32 R4, R8, R2, R4 ;
        /*0020*/                   CALL.REL.NOINC `($helper) ;
        /*0030*/                   CALL.REL.NOINC `($helper) ;
        /*0040*/               @P0 BRA `(.L_x_1) ;
        /*0050*/               @P1 BRA `(.L_x_0) ;
        /*0060*/                   EXIT ;
$helper:
        /*0070*/                   HMMA.16816.F32 R4, R8, R2, R4 ;
        /*0080*/                   RET.REL.NODEC R12 `(probe) ;
)");
  EXPECT_EQ(count_loop(kernels.at("probe"), "HMMA", 2).per_trip, 3);
  EXPECT_EQ(count_loop(kernels.at("probe"), "HMMA", 3).per_trip, 0);
  EXPECT_EQ(count_loop(kernels.at("probe"), "HMM", 2).per_trip, 0);
}

}  // namespace
}  // namespace perclock::internal
