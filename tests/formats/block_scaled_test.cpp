#include <cmath>

#include "formats/fp8.hpp"
#include "formats/mx.hpp"
#include "support/expect.hpp"
#include "support/format_fixtures.hpp"

namespace perclock::internal {
namespace {

class BlockScaled : public testing::Test {
 protected:
  // Rounding moves an element by a share of its size, or of its block's largest.
  void expect_near_the_input(const std::vector<float>& decoded, double relative, double of_largest,
                             std::size_t block) const {
    ASSERT_EQ(decoded.size(), values_.size());
    for (std::size_t i = 0; i < values_.size(); ++i) {
      const float largest =
          abs_max_of(std::span(values_).subspan(i / block * block, block)).largest;
      ASSERT_NEAR(decoded[i], values_[i],
                  std::max(relative * std::abs(values_[i]), of_largest * largest))
          << i;
    }
  }

  FormatFixture libraries_{"mx"};
  std::vector<float> values_ = libraries_.floats("input");
  Matrix input_{values_.data(), DType::f32, 130, 160, 160};
};

TEST_F(BlockScaled, Mxfp4HasTorchaosBytes) {
  const MxMatrix ours = quantize_mx(input_, MxElement::e2m1, ScaleLayout::rows);
  EXPECT_EQ(ours.codes, libraries_.bytes("mxfp4.codes"));
  EXPECT_EQ(ours.scales, libraries_.bytes("mxfp4.scales"));
  expect_near_the_input(dequantize_mx(ours), 1 / 4.0, 1 / 12.0, 32);
}

TEST_F(BlockScaled, Mxfp8HasModelOptsBytes) {
  const MxMatrix ours = quantize_mx(input_, MxElement::e4m3, ScaleLayout::rows);
  EXPECT_EQ(ours.codes, libraries_.bytes("mxfp8.codes"));
  EXPECT_EQ(ours.scales, libraries_.bytes("mxfp8.scales"));
  expect_near_the_input(dequantize_mx(ours), 1 / 16.0, 0x1p-10 / 224, 32);
}

TEST_F(BlockScaled, MxScalesCanBeTiled) {
  const MxMatrix tiled = quantize_mx(input_, MxElement::e2m1, ScaleLayout::tiles_128x4);
  const Bytes rows = libraries_.bytes("mxfp4.scales");
  ASSERT_EQ(tiled.scales.size(), 256U * 8);
  EXPECT_EQ(tiled.scales[3 * 512 + 16], rows[129 * 5 + 4]);
  EXPECT_EQ(dequantize_mx(tiled),
            dequantize_mx(quantize_mx(input_, MxElement::e2m1, ScaleLayout::rows)));
}

TEST_F(BlockScaled, Fp8HasModelOptsBytesByBlockAndByTensor) {
  for (const auto& [name, block] :
       {std::pair<std::string, Rectangle>{"fp8_block", {128, 128}}, {"fp8_tensor", {130, 160}}}) {
    const Fp8Matrix ours = quantize_fp8(input_, block);
    EXPECT_EQ(ours.codes, libraries_.bytes(name + ".codes"));
    EXPECT_EQ(ours.scales, libraries_.floats(name + ".scales"));
    expect_near_the_input(dequantize_fp8(ours), 1 / 16.0, 0x1p-10 / 448, values_.size());
  }
}

TEST_F(BlockScaled, AnInfinitySpoilsItsOwnBlockAlone) {
  values_[0] = INFINITY;
  for (const std::vector<float>& decoded :
       {dequantize_mx(quantize_mx(input_, MxElement::e2m1, ScaleLayout::rows)),
        dequantize_fp8(quantize_fp8(input_, {1, 32}))}) {
    EXPECT_EQ(std::ranges::count_if(decoded, [](float x) { return std::isnan(x); }), 32);
    EXPECT_TRUE(std::isnan(decoded[31]));
  }
}

}  // namespace
}  // namespace perclock::internal
