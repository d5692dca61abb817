// The choice of a lossless variant and of its plan, without a GPU.

#include "kernels/lossless/dispatch.hpp"
#include "kernels/lossless/fused.hpp"
#include "support/expect.hpp"

namespace perclock::internal {
namespace {

TEST(LosslessDispatch, FollowsTheTokensAndNamesWhatRulesAVariantOut) {
  using enum lossless::Variant;
  const auto chosen = [](const lossless::Problem& problem) {
    return lossless::dispatch(problem, {}).variant;
  };
  EXPECT_EQ(chosen({16, true, true, true}), mma);
  EXPECT_EQ(chosen({16, false, false, true}), mma);
  EXPECT_EQ(chosen({17, true, true, true}), wgmma);
  EXPECT_EQ(chosen({17, true, true, false}), mma);
  EXPECT_EQ(chosen({32, true, true, true, true}), mma);
  EXPECT_EQ(chosen({33, true, true, true, true}), wgmma);
  EXPECT_EQ(chosen({17, false, true, true}), expand);
  EXPECT_EQ(chosen({17, true, false, true}), expand);
  EXPECT_EQ(chosen({500, true, true, false}), expand);
  EXPECT_EQ(chosen({1 << 20, true, true, true}), expand);
  EXPECT_EQ(error_of([] { lossless::dispatch({1, true, true, false}, wgmma); }),
            "variant=wgmma cannot run M=1: it needs sm_90");
  EXPECT_THAT(error_of([] { lossless::dispatch({17, false, true, true}, mma); }),
              HasSubstr("not compressed"));
}

TEST(LosslessPlan, EveryWarpHasATileAndABlockFitsAnSm) {
  for (const int panels : {1, 131, 133, 608, 1088, 1 << 19}) {
    for (const int depth : {1, 2, 31, 40, 1 << 18}) {
      const int warps = lossless::plan_warps(panels, depth, 132, 24);
      EXPECT_THAT(warps, testing::AllOf(testing::Ge(1), testing::Le(std::min(depth, 24))));
    }
  }
  EXPECT_EQ(lossless::plan_warps(608, 40, 132, 24), 4);  // five blocks on an SM, all at once
}

}  // namespace
}  // namespace perclock::internal
