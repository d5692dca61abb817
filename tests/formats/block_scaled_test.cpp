#include <cmath>

#include "formats/fp8.hpp"
#include "formats/mxfp4.hpp"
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

  std::vector<float> through_mxfp4() {
    const mxfp4::Quantized quantized{130, 160, codes_.data(), scales_.data()};
    std::vector<float> decoded(values_.size());
    quantize_mxfp4(input_, quantized);
    dequantize_mxfp4(quantized, decoded.data());
    return decoded;
  }

  FormatFixture libraries_{"mx"};
  std::vector<float> values_ = libraries_.floats("input");
  Matrix input_{values_.data(), DType::f32, 130, 160, 160};
  Bytes codes_ = Bytes(values_.size() / 2);
  Bytes scales_ = Bytes(values_.size() / 32);
};

TEST_F(BlockScaled, Mxfp4HasTorchaosBytes) {
  expect_near_the_input(through_mxfp4(), 1 / 4.0, 1 / 12.0, 32);
  EXPECT_EQ(codes_, libraries_.bytes("mxfp4.codes"));
  EXPECT_EQ(scales_, libraries_.bytes("mxfp4.scales"));
}

TEST_F(BlockScaled, Mxfp8HasModelOptsBytes) {
  const Mxfp8Matrix ours = quantize_mxfp8(input_);
  EXPECT_EQ(ours.codes, libraries_.bytes("mxfp8.codes"));
  EXPECT_EQ(ours.scales, libraries_.bytes("mxfp8.scales"));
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
       {through_mxfp4(), dequantize_fp8(quantize_fp8(input_, {1, 32}))}) {
    EXPECT_EQ(std::ranges::count_if(decoded, [](float x) { return std::isnan(x); }), 32);
    EXPECT_TRUE(std::isnan(decoded[31]));
  }
}

}  // namespace
}  // namespace perclock::internal
