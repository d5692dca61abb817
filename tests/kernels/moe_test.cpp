#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "bench/device/cuda/cuda_device.hpp"
#include "formats/scalar.hpp"
#include "kernels/moe/launch.hpp"
#include "support/expect.hpp"
#include "support/experts_case.hpp"

namespace perclock::internal {
namespace {

using enum DType;
using enum moe::Activation;
using Ids = std::vector<std::int64_t>;

experts::Gpu h100() { return {132, WgmmaOccupancy{132, 233472, wgmma_format_of(nvfp4_format())}}; }

// The most that any routing can need: as many experts as can have one slot beyond a full unit.
int most_units(int slots, int count, int unit) {
  const int touched = std::min(slots, count);
  return touched + (slots - touched) / unit;
}

TEST(ExpertsPlan, HasRoomForAnyRoutingAndFitsSharedMemory) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    const auto count = static_cast<int>(1 + random() % 1024);
    const auto top_k = static_cast<int>(1 + random() % 16);
    const auto tokens = static_cast<int>(1 + random() % (1U << (1 + random() % 20)));
    const experts::Plan plan =
        plan_layer(experts::layout_of(Fp4Kind::nvfp4, count, 2880, 512, true, false), tokens, top_k,
                   h100(), experts::Variant::wgmma);
    const int slots = plan.chunk * top_k;
    ASSERT_LE(slots, 65535);
    ASSERT_GE(plan.groups, most_units(slots, count, plan.capacity));
    ASSERT_GE(plan.rows, 8 * most_units(slots, count, 8));
    for (const WgmmaPlan& each : plan.wgmma) {
      ASSERT_GE(each.stages, 3);
      ASSERT_LE(each.shared_bytes(), 227 << 10U);
    }
  }
}

TEST(ExpertsPlan, RefusesWhatTheKernelsCannotTake) {
  const auto layout = [](int count, int hidden) {
    return experts::layout_of(Fp4Kind::mxfp4, count, hidden, 64, true, false);
  };
  EXPECT_THAT(error_of([&] { layout(1025, 64); }),
              HasSubstr("1025 experts, and a layer has 1 to 1024"));
  EXPECT_THAT(error_of([&] { layout(8, 48); }),
              HasSubstr("hidden size is 48, and MXFP4 needs a multiple of 32"));
  EXPECT_THAT(error_of([&] { plan_layer(layout(8, 64), 1, 0, h100()); }), HasSubstr("top_k is 0"));
  EXPECT_THAT(error_of([&] { plan_layer(layout(8, 64), (1 << 20) + 1, 1, h100()); }),
              HasSubstr("1048577 tokens"));
  EXPECT_THAT(error_of([&] { plan_layer(layout(8, 64), 9, 1, {108}, experts::Variant::wgmma); }),
              HasSubstr("it needs sm_90"));
  const std::vector<nvfp4::Quantized> down(2, {64, 32});
  EXPECT_THAT(
      error_of([&] { moe::prepare({{64, 64}, {32, 64}}, down, nullptr); }),
      HasSubstr("gate_up[1]: expected nvfp4 of the shape (64, 64), and it is nvfp4 of (32, 64)"));
}

class CudaExperts : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (!count_gpus()) GTEST_SKIP() << "no GPU: " << count_gpus().reason();
    if (GetParam() == "wgmma" && !experts::current_gpu_for(Fp4Kind::nvfp4).wgmma)
      GTEST_SKIP() << "this GPU has no wgmma";
  }

  int below(int limit) { return static_cast<int>(random_() % limit); }

  Ids random_ids(int slots, int count) {
    Ids ids(slots);
    std::ranges::generate(ids, [&] { return below(count); });
    return ids;
  }

  void expect_right(const ExpertsCase& layer, const Ids& ids, int top_k, DType type = bf16) {
    const RoutedTokens tokens = layer.tokens(ids, top_k, type, random_);
    EXPECT_EQ(layer.first_wrong(tokens, layer.run(tokens, GetParam())), "")
        << ids.size() << " slots, top " << top_k;
  }

  std::mt19937 random_{1};
};

TEST_P(CudaExperts, MeetTheBoundAtRandomSizes) {
  for (int trial = 0; trial < 60; ++trial) {
    const bool is_mx = trial % 2 == 1;
    const int block = is_mx ? 32 : 16;
    const moe::Activation activation =
        std::array{silu, gelu, gelu_tanh, clamped_swiglu, relu2}.at(trial % 5);
    const ExpertsSizes sizes{1 + below(12),
                             block * (1 + below(640 / block)),
                             block * (1 + below(320 / block)),
                             is_mx,
                             activation,
                             below(2) == 0,
                             activation != relu2 && below(2) == 0};
    SCOPED_TRACE(testing::Message() << "trial " << trial << ": " << sizes.experts << " of "
                                    << sizes.hidden << " by " << sizes.intermediate);
    const int top_k = 1 + below(trial % 7 == 0 ? 20 : 4);
    const int tokens = 1 + below((2 << below(9)) / top_k + 1);
    expect_right({sizes, random_}, random_ids(tokens * top_k, sizes.experts), top_k,
                 trial % 3 == 0 ? f16 : bf16);
  }
}

// A size for each width of an MMA, in the kernel for many tokens and in that for few.
TEST_P(CudaExperts, MeetTheBoundWithGroupsOfEverySize) {
  for (const auto& counts :
       {std::vector{1, 33, 0, 65, 97, 129, 145, 161}, std::vector{8, 9, 17, 33, 65, 0, 0, 0}}) {
    Ids ids;
    for (int expert = 0; const int count : counts) ids.insert(ids.end(), count, expert++);
    std::ranges::shuffle(ids, random_);
    expect_right({{8, 224, 160, counts[0] == 1, clamped_swiglu, true}, random_}, ids, 1);
  }
}

TEST_P(CudaExperts, LosslessOnesMeetTheBoundAtRandomSizes) {
  for (int trial = 0; trial < 30; ++trial) {
    const auto kind = static_cast<lossless::Kind>(trial % 3);
    const int block = kind == lossless::Kind::fp8_block ? 128 : 16;
    const moe::Activation activation =
        std::array{silu, gelu, gelu_tanh, clamped_swiglu, relu2}.at(trial % 5);
    const ExpertsSizes sizes{1 + below(8),
                             block * (1 + below(640 / block)),
                             block * (1 + below(384 / block)),
                             false,
                             activation,
                             below(2) == 0,
                             activation != relu2 && below(2) == 0,
                             kind};
    SCOPED_TRACE(testing::Message() << "trial " << trial << ": " << sizes.experts << " of "
                                    << sizes.hidden << " by " << sizes.intermediate);
    const int top_k = 1 + below(4);
    const int tokens = 1 + below((2 << below(8)) / top_k + 1);
    // Some ids name no expert.
    expect_right({sizes, random_}, random_ids(tokens * top_k, sizes.experts + 1), top_k,
                 kind != lossless::Kind::bf16 && trial % 2 == 0 ? f16 : bf16);
  }
}

TEST_P(CudaExperts, LosslessOnesMeetTheBoundWithGroupsOfEverySize) {
  for (const auto& counts :
       {std::vector{1, 65, 0, 97, 129, 161}, std::vector{8, 17, 33, 65, 0, 0}}) {
    Ids ids;
    for (int expert = 0; const int count : counts) ids.insert(ids.end(), count, expert++);
    std::ranges::shuffle(ids, random_);
    for (const auto kind : {lossless::Kind::bf16, lossless::Kind::fp8, lossless::Kind::fp8_block})
      expect_right({{6, 256, 128, false, silu, true, false, kind}, random_}, ids, 1);
  }
}

TEST_P(CudaExperts, LosslessOnesTakeMoreTilesThanBlocks) {
  expect_right(
      {{.experts = 700, .hidden = 160, .intermediate = 48, .lossless_kind = lossless::Kind::bf16},
       random_},
      random_ids(3000, 700), 6);
}

TEST_P(CudaExperts, TakeAnyRouting) {
  const ExpertsCase layer({.experts = 40, .has_biases = true}, random_);
  expect_right(layer, Ids(400, 39), 1);
  expect_right(layer, {7, 7, 7, 2, 7, 2}, 3);
  expect_right(layer, {}, 2);
  expect_right(layer, Ids(6, -1), 2);
  constexpr std::int64_t wraps_to_one = (std::int64_t{1} << 32U) + 1;
  expect_right(layer, {3, -1, 40, 0, wraps_to_one, INT64_MIN, INT64_MAX, 5, -2, 1024}, 2);
}

TEST_P(CudaExperts, TakeMoreTilesThanBlocksAndMoreSlotsThanALaunch) {
  expect_right({{1024, 160, 48}, random_}, random_ids(3000, 1024), 6);
  expect_right({{300, 16, 16}, random_}, random_ids(7 * 9500, 300), 7);
}

TEST_P(CudaExperts, ANanTouchesNoOtherToken) {
  const ExpertsCase layer({.activation = clamped_swiglu}, random_);
  RoutedTokens tokens = layer.tokens(random_ids(2 * 50, 4), 2, bf16, random_);
  tokens.ids[18] = -1;
  std::vector<std::uint16_t> clean = layer.run(tokens, GetParam());
  tokens.x[96 * 20 + 5] = NAN;
  tokens.weights[18] = NAN;
  const std::vector<std::uint16_t> found = layer.run(tokens, GetParam());
  for (std::size_t i = 0; i < found.size(); ++i)
    ASSERT_TRUE(i / 96 == 20 ? std::isnan(decode(bf16, found[i])) : found[i] == clean[i]) << i;
}

// The sort places an expert's rows in any order, and so in groups of different widths.
TEST_P(CudaExperts, ATokensBitsDoNotDependOnItsPlaceOrOnOtherTokens) {
  const ExpertsCase layer({.experts = 3, .hidden = 416, .intermediate = 272}, random_);
  const RoutedTokens tokens = layer.tokens(random_ids(2 * 500, 3), 2, bf16, random_);
  const std::vector<std::uint16_t> first = layer.run(tokens, GetParam());
  for (int kept = 500; kept > 0; kept -= 37) {
    RoutedTokens fewer = tokens;
    std::fill(fewer.ids.begin(), fewer.ids.end() - 2L * kept, -1);
    const std::vector<std::uint16_t> found = layer.run(fewer, GetParam());
    ASSERT_TRUE(std::equal(found.end() - 416L * kept, found.end(), first.end() - 416L * kept))
        << kept;
  }
}

INSTANTIATE_TEST_SUITE_P(Variants, CudaExperts, testing::Values("gemv", "mma", "wgmma"));

}  // namespace
}  // namespace perclock::internal
