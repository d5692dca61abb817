// What nvfp4::linear decides and refuses, which needs no GPU.

#include "kernels/fp4/dispatch.hpp"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <numeric>

#include "kernels/fp4/arguments.hpp"
#include "kernels/fp4/device_caps.hpp"
#include "kernels/fp4/plan.hpp"
#include "support/expect.hpp"

namespace perclock::internal {
namespace {

using enum Variant;
using testing::FieldsAre;

UnavailableVariants having_only(const std::vector<Variant>& present) {
  UnavailableVariants unavailable;
  for (std::size_t i = 0; i < variant_count; ++i) unavailable[static_cast<Variant>(i)] = "absent";
  for (const Variant variant : present) unavailable.erase(variant);
  return unavailable;
}

UnavailableVariants hopper() { return having_only({mma, wgmma, wgmma64, wgmma192, expand}); }

Variant chosen(const LinearProblem& problem, const UnavailableVariants& unavailable,
               const std::vector<TuningTable>& tables = {}) {
  return dispatch(problem, "sm_90", unavailable, tables).variant;
}

TEST(Dispatch, TakesATunedShapeAsItIsAndANeighbourByItsFamily) {
  const std::vector<TuningTable> tables{{"mine",
                                         {{"sm_90", false, 8, 4096, 4096, wgmma192},
                                          {"sm_90", false, 8, 512, 512, mma},
                                          {"sm_80", false, 8, 5000, 4096, expand}}}};
  const Decision exact = dispatch({8, 4096, 4096}, "sm_90", hopper(), tables);
  EXPECT_EQ(exact.variant, wgmma192);
  EXPECT_EQ(exact.reason, "mine has this shape");
  const Decision near = dispatch({6, 5000, 4096}, "sm_90", hopper(), tables);
  EXPECT_EQ(near.variant, wgmma);
  EXPECT_EQ(near.reason, "the nearest tuned shape is 8x4096x4096, in mine");
  EXPECT_EQ(chosen({1, 600, 512}, hopper(), tables), mma);
  EXPECT_EQ(chosen({9, 512, 512}, hopper(), tables), wgmma);
  EXPECT_EQ(chosen({100, 512, 512}, hopper(), tables), wgmma);  // too far in M
}

TEST(Dispatch, TheUsersTableComesBeforeTheBuiltInOne) {
  EXPECT_EQ(chosen({16, 64, 64}, hopper(),
                   {{"mine", {{"sm_90", false, 16, 64, 64, expand}}},
                    {"ours", {{"sm_90", false, 16, 64, 64, mma}}}}),
            expand);
}

TEST(Dispatch, TheBuiltInTableHasTheShapesOfTheDocs) {
  for (const auto& [n, k] : {std::pair(5120, 17408), {34816, 5120}, {8192, 8192}, {4096, 4096}})
    EXPECT_EQ(dispatch({16, n, k}, "sm_90", {}, std::vector{tuning_tables().back()}).reason,
              "the built-in table has this shape");
}

TEST(Dispatch, PassesOverAnEntryThatCannotRun) {
  const std::vector<TuningTable> tables{{"mine", {{"sm_90", false, 64, 64, 64, wgmma320}}}};
  EXPECT_EQ(chosen({64, 64, 64}, having_only({mma}), tables), mma);
}

TEST(Dispatch, HasARuleForACardThatNobodyTuned) {
  const UnavailableVariants ampere = having_only({mma, expand});
  EXPECT_EQ(chosen({32, 4096, 4096}, ampere), mma);
  EXPECT_EQ(chosen({512, 4096, 4096}, ampere), expand);
  EXPECT_EQ(chosen({512, 4096, 4096}, having_only({mma})), mma);

  const UnavailableVariants blackwell = having_only({mma, expand, cublaslt, sm120_wide});
  EXPECT_EQ(chosen({512, 4096, 4096, DType::e2m1}, blackwell), cublaslt);
  EXPECT_EQ(chosen({512, 4096, 4096}, blackwell), expand);
  EXPECT_EQ(chosen({512, 4097, 4096, DType::e2m1}, blackwell), expand);
  EXPECT_EQ(chosen({512, 4096, 4096, DType::e2m1, DType::bf16, true}, blackwell), expand);
  EXPECT_EQ(
      chosen({.m = 512, .n = 512, .k = 512, .x_type = DType::e2m1, .has_bias = true}, blackwell),
      sm120_wide);
  EXPECT_EQ(chosen({.m = 512, .n = 512, .k = 512, .x_type = DType::e2m1, .keeps_native = false},
                   blackwell),
            expand);
}

class TableFile : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path_); }

  TuningTable read(const std::string& text) const {
    std::ofstream(path_) << text;
    return read_tuning_table(path_);
  }

  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / ("perclock-table-" + std::to_string(getpid()));
};

TEST_F(TableFile, KeepsTheLastPickOfEachShape) {
  TuningTable table;
  enter(table, {"sm_90", false, 16, 64, 32, mma, "a \"card\""});
  enter(table, {"sm_90", true, 16, 64, 32, mma});
  enter(table, {"sm_90", false, 16, 64, 32, wgmma64, "a \"card\""});
  const TuningTable back = read(to_json(table));
  ASSERT_EQ(back.entries.size(), 2U);
  EXPECT_EQ(back.entries[0].variant, wgmma64);
  EXPECT_EQ(back.entries[0].device, "a \"card\"");
  EXPECT_TRUE(back.entries[1].is_w4a4);
  EXPECT_THAT(read("").entries, IsEmpty());
  EXPECT_THAT(read(to_json({})).entries, IsEmpty());
}

TEST(StoredTable, OfVersionOneIsReadWhole) {
  const TuningTable table = read_tuning_table("tests/fixtures/stored/tuning_1.json");
  ASSERT_EQ(table.entries.size(), 3U);
  EXPECT_THAT(table.entries[2], FieldsAre("sm_90", false, 1, 2560, 9728, wgmma64, "NVIDIA H200"));
}

TEST_F(TableFile, TakesAByteOrderMarkAndKeysThatItDoesNotKnow) {
  const TuningTable table = read(
      "\xEF\xBB\xBF{\"note\": 1, \"schema\": \"perclock-tuning/1\",\r\n"
      R"("entries": [{"arch": "sm_80", "kind": "w4a16", "m": 1.0, "n": 2, "k": 16, "variant": "mma", "by": []}]})");
  EXPECT_EQ(table.entries.at(0).k, 16);
}

TEST_F(TableFile, NamesWhatIsWrong) {
  const auto refusal = [&](const std::string& text) { return error_of([&] { read(text); }); };
  const std::string start =
      R"({"schema": "perclock-tuning/1", "entries": [{"arch": "sm_90", "kind": "w4a4", "m": 1, "n": 1, )";
  EXPECT_THAT(refusal(start), AllOf(HasSubstr(path_.string()), HasSubstr("not whole JSON")));
  EXPECT_THAT(refusal(start + R"("k": 0}]})"), HasSubstr("entry 1: \"k\" must be a whole number"));
  EXPECT_THAT(refusal(start + R"("k": 16, "variant": "wgma"}]})"), HasSubstr("did you mean wgmma"));
  EXPECT_THAT(refusal(R"({"schema": "perclock-tuning/2"})"), HasSubstr("upgrade"));
  EXPECT_THAT(refusal(start + R"("K": 16}]})"), HasSubstr("entry 1: it has no \"k\""));
  EXPECT_THAT(
      refusal(
          R"({"schema": "perclock-tuning/1", "entries": [{"arch": "sm_90a", "kind": "w4a4"}]})"),
      HasSubstr("such as sm_90"));
  EXPECT_THAT(refusal("{\n,}"), HasSubstr("line 2"));
  EXPECT_THAT(refusal("[]"), HasSubstr("no tuning table"));
  EXPECT_THAT(refusal(std::string(100'000, '[') + std::string(100'000, ']')),
              HasSubstr("no tuning table"));
  EXPECT_THAT(refusal(std::string(2 << 20, ' ')), HasSubstr("at most 1 MiB"));
}

TEST(Dispatch, GivesWeightsWithWideScalesToTheOneVariantThatHoldsThem) {
  LinearProblem problem{.m = 1, .n = 4096, .k = 4096, .kind = Fp4Kind::mxfp4};
  EXPECT_EQ(dispatch(problem, "sm_90", {}, tuning_tables()).variant, mma);
  problem.has_wide_scales = true;
  EXPECT_EQ(dispatch(problem, "sm_90", {}, tuning_tables()).variant, Variant::fma);
  EXPECT_THAT(why_unsupported(wgmma, problem, {}), testing::Optional(HasSubstr("too far apart")));
}

// As an H200 reported it.
WgmmaOccupancy h200() {
  return {132,
          233'472,
          wgmma_format_of(nvfp4_format()),
          {72, 74, 77, 96, 128, 168},
          {{{132, 66, 39, 30, 22, 17, 15, 15},
            {264, 132, 79, 62, 47, 39, 32, 30},
            {396, 198, 124, 92, 69, 62, 47, 45},
            {528, 264, 163, 124, 94, 79, 69, 62}}}};
}

TEST(Plans, FitTheCardForAnyShape) {
  expect_property([] {
    const auto extent = [] {
      return *rc::gen::resize(100, rc::gen::inRange(1, 2 << *rc::gen::inRange(0, 20)));
    };
    const LinearProblem problem{extent(), extent(), (extent() + 15) / 16 * 16};
    for (int panels = 0; panels <= 5; ++panels) {
      const WgmmaPlan plan = plan_wgmma({problem.m, problem.n, problem.k, problem.has_workspace},
                                        h200(), panels > 0 ? std::optional(panels) : std::nullopt);
      RC_ASSERT(plan.shared_bytes() <= 227 * 1024);
      RC_ASSERT(plan.stages >= 3);
      RC_ASSERT(panels == 0 || plan.panels == panels);
      RC_ASSERT(plan.panels <= WgmmaPlan::max_panels(plan.tokens));
      RC_ASSERT(plan.schedule(problem.m, problem.n, problem.k).blocks >= 1);
    }
    const MmaPlan plan = plan_mma(problem, 108);
    RC_ASSERT(plan.warps >= 1 && plan.warps <= MmaPlan::max_warps(plan.tokens));
    RC_ASSERT(4 * plan.warps * plan.tokens * plan.rows < 48 * 1024);
    RC_ASSERT(problem.m <= 65'535 * plan.tokens);
  });
}

TEST(Plans, SplitKWhereTheRowsAloneWouldLeaveSmsIdle) {
  EXPECT_GE(plan_wgmma({16, 1024, 16384}, h200()).schedule(16, 1024, 16384).blocks, 80);
  EXPECT_EQ(plan_wgmma({4096, 8192, 8192}, h200()).split, 1);
  EXPECT_GE(plan_wgmma({16, 5120, 17408}, h200()).schedule(16, 5120, 17408).blocks, 130);
  EXPECT_EQ(plan_wgmma({.m = 16, .n = 5120, .k = 17408, .has_workspace = false}, h200())
                .workspace_bytes(),
            0);
}

TEST(Plans, LeaveRoomForLargeClustersThatShareSms) {
  for (const int n : {2560, 4096, 5120, 6144}) {
    const WgmmaPlan plan = plan_wgmma({16, n, 14336}, h200());
    const int occupancy = h200().shared_bytes_per_sm / (plan.shared_bytes() + 1024);
    if (plan.split <= 2 || occupancy == 1) continue;
    EXPECT_LT(plan.schedule(16, n, 14336).tiles(),
              h200().clusters.at(occupancy - 1).at(plan.split - 1))
        << to_string(plan);
  }
}

TEST(Schedule, CoversEachKTileOnceAndWaitsOnlyForTheFirstWorkOfLowerBlocks) {
  expect_property([] {
    const auto up_to = [](int most) {
      return *rc::gen::resize(100, rc::gen::inRange(1, most + 1));
    };
    const WgmmaPlan plan{.tokens = 256, .blocks = up_to(40), .streamed_waves = up_to(3) - 1};
    const Schedule schedule = plan.schedule(up_to(3000), up_to(1000), up_to(3000));
    RC_ASSERT(schedule.blocks <= plan.blocks);
    std::map<std::pair<int, int>, int> done;  // k-tiles, by place
    std::map<int, std::vector<int>> senders;  // by tile
    for (int block = 0; block < schedule.blocks; ++block) {
      bool has_shared = false;
      for (Pieces pieces(schedule, block); !pieces.is_done();) {
        const Piece piece = pieces.next();
        const auto [token_tile, row_tile] = schedule.place_of(piece.tile);
        RC_ASSERT(token_tile < schedule.token_tiles && row_tile < schedule.row_tiles);
        int& so_far = done[{token_tile, row_tile}];
        RC_ASSERT(piece.k_tiles > 0 && piece.first_k_tile == so_far);
        so_far += piece.k_tiles;
        if (schedule.ends_tile(piece)) {
          std::vector<int> peers(schedule.peers_of(piece));
          std::iota(peers.begin(), peers.end(), block - schedule.peers_of(piece));
          RC_ASSERT(senders[piece.tile] == peers);
        } else {
          RC_ASSERT(!has_shared);
          senders[piece.tile].push_back(block);
        }
        has_shared |= piece.k_tiles < schedule.k_tiles;
      }
    }
    RC_ASSERT(std::ssize(done) == schedule.tiles());
    for (const auto& [place, k_tiles] : done) RC_ASSERT(k_tiles == schedule.k_tiles);
  });
}

TEST(SelfCheck, AVariantThatIsWrongOrFailsWarnsAndStepsAside) {
  const DeviceCaps card{
      .arch = "sm_120",
      .native_kernels = {{cublaslt, {}}, {sm120_pingpong, {}}, {sm120_wide, {}}},
      .unavailable = having_only({mma, expand, cublaslt, sm120_pingpong, sm120_wide})};
  const SelfCheckRunner trial = [](Variant variant,
                                   const LinearProblem& problem) -> std::vector<std::uint16_t> {
    if (variant == sm120_pingpong) throw DeviceError("no launch");
    if (variant == cublaslt && problem.y_type == DType::f16) return {1, 2, 4};
    return {1, 2, 3};
  };
  std::vector<std::string> warnings;
  const DeviceCaps checked = drop_failing_variants(
      card, trial, [&](const std::string& text) { warnings.push_back(text); });
  EXPECT_THAT(
      warnings,
      testing::UnorderedElementsAre(
          HasSubstr("cublaslt is disabled on sm_120: output 2 of its self-check differs"),
          HasSubstr("sm120_pingpong is disabled on sm_120: its self-check failed: no launch")));
  EXPECT_THAT(checked.failed, ElementsAre(cublaslt, sm120_pingpong));
  const LinearProblem problem{512, 512, 512, DType::e2m1};
  EXPECT_EQ(
      chosen(problem, checked.unavailable, {{"mine", {{"sm_90", true, 512, 512, 512, cublaslt}}}}),
      sm120_wide);
  EXPECT_THAT(why_unsupported(cublaslt, problem, checked.unavailable).value_or(""),
              HasSubstr("self-check"));
}

TEST(SelfCheck, NamesAVariantThatEndsTheContext) {
  bool is_dead = false;
  const SelfCheckRunner trial = [&](Variant variant,
                                    const LinearProblem&) -> std::vector<std::uint16_t> {
    is_dead |= variant == sm120_wide;
    if (is_dead) throw DeviceError("an illegal instruction");
    return {1};
  };
  const DeviceCaps card{.native_kernels = {{cublaslt, {}}, {sm120_wide, {}}}};
  EXPECT_THAT([&] { drop_failing_variants(card, trial, {}); },
              testing::ThrowsMessage<DeviceError>(HasSubstr("sm120_wide left the GPU unusable")));
}

TEST(LinearArguments, AreRefusedByName) {
  using enum DType;
  const Array x{nullptr, bf16, {4, 32}};
  const Array y{nullptr, bf16, {4, 8}};
  const auto refusal = [](const nvfp4::Activations& input, const Array& out,
                          const std::optional<Array>& bias = {}) {
    return error_of([&] { check_shapes(input, 8, 32, out, bias); });
  };
  EXPECT_EQ(refusal(x, y), "no error");
  EXPECT_EQ(refusal(Array{nullptr, f32, {4, 32}}, y), "x: expected bf16 or f16, and it is f32");
  EXPECT_EQ(refusal(Array{nullptr, bf16, {4, 48}}, y),
            "x: expected the shape (4, 32), and it has (4, 48)");
  EXPECT_THAT(refusal(Array{nullptr, bf16, {32}}, y), HasSubstr("x: expected a matrix"));
  EXPECT_THAT(refusal(Array{nullptr, bf16, {4, 32}, {1, 4}}, y),
              HasSubstr("a row must be contiguous"));
  EXPECT_THAT(refusal(Array{nullptr, bf16, {4, 32}, {36, 1}}, y), HasSubstr("36 elements apart"));
  EXPECT_THAT(refusal(Array{nullptr, bf16, {1 << 21, 32}}, y), HasSubstr("up to 1048576"));
  EXPECT_THAT(refusal(nvfp4::Quantized{.rows = 4, .columns = 32, .global_scale_per_row = true}, y),
              HasSubstr("one global scale"));
  EXPECT_EQ(refusal(x, {nullptr, bf16, {4, 8}, {16, 1}}), "out: it must be contiguous");
  EXPECT_EQ(refusal(x, y, Array{nullptr, f16, {8}}), "bias: it is f16, and the output is bf16");
  EXPECT_THAT(error_of([] { nvfp4::prepare({160, 232}, nullptr); }), HasSubstr("multiple of 16"));
  EXPECT_THAT(error_of([] { nvfp4::prepare({0, 16}, nullptr); }), HasSubstr("must be from 1"));
}

}  // namespace
}  // namespace perclock::internal
