// Packing and unpacking on the host, which makes the bytes that a GPU reads.

#include <numeric>

#include "base/format.hpp"
#include "formats/lossless/e4m3.hpp"
#include "formats/lossless/image.hpp"
#include "formats/scalar.hpp"
#include "support/checked_product.hpp"
#include "support/dense_weights.hpp"
#include "support/expect.hpp"

namespace perclock::internal {
namespace {

namespace api = perclock::lossless;
using enum DType;
using testing::HasSubstr;

api::Packed expect_round_trip(const DenseWeights& weights) {
  const api::Packed packed = api::pack_on_host(weights.array(), weights.options());
  std::vector<std::uint8_t> back(weights.bytes.size(), 0xA5);
  api::unpack(packed, {back.data(), weights.type, {weights.rows, weights.columns}}, nullptr);
  EXPECT_TRUE(back == weights.bytes) << weights.rows << "x" << weights.columns;
  EXPECT_EQ(packed.scales(), weights.scales);
  return packed;
}

double share_of(const DenseWeights& weights) {
  return static_cast<double>(expect_round_trip(weights).bytes()) /
         static_cast<double>(weights.stored_bytes());
}

class Lossless : public testing::TestWithParam<DType> {
 protected:
  std::mt19937 random_{8};
};

TEST_P(Lossless, KeepsEveryPattern) {
  EXPECT_TRUE(expect_round_trip(every_pattern(GetParam(), random_)).is_compressed());
}

TEST_P(Lossless, KeepsAnyValuesInAnyShape) {
  int compressed = 0;
  for (const Fill fill : all_fills) {
    SCOPED_TRACE(name_of(fill));
    for (const auto& [rows, columns] :
         {std::pair(1, 1), {3, 130}, {64, 256}, {255, 1019}, {317, 570}})
      compressed +=
          expect_round_trip(dense_weights(GetParam(), fill, rows, columns, random_)).is_compressed()
              ? 1
              : 0;
  }
  EXPECT_GE(compressed, 12);
}

TEST(LosslessBlockScales, ComeBackAsTheyWereGiven) {
  std::mt19937 random(8);
  for (const auto& [rows, columns, fill] : {std::tuple(129, 130, Fill::gaussian),
                                            {319, 1019, Fill::gaussian},
                                            {415, 2168, Fill::patches}}) {
    DenseWeights weights = dense_weights(DType::e4m3, fill, rows, columns, random);
    draw_block_scales(weights, random);
    EXPECT_EQ(expect_round_trip(weights).is_compressed(), rows > 129);
  }
}

// The tests on a GPU count on this fill to reach each way in which a tile is decoded.
TEST_P(Lossless, PatchesHaveEveryKindOfTile) {
  const DenseWeights weights = dense_weights(GetParam(), Fill::patches, 127, 4592, random_);
  const lossless::Image image =
      lossless::pack_image({weights.bytes.data(), weights.type, 127, 4592, 4592}, {weights.scales});
  ASSERT_TRUE(image.layout.is_coded);
  const auto* const starts =
      reinterpret_cast<const std::uint32_t*>(image.bytes.get() + image.layout.starts());
  std::vector<std::uint32_t> words(image.layout.tiles() + 1);
  std::adjacent_difference(starts, starts + words.size(), words.begin());
  using namespace testing;
  EXPECT_THAT(words, Contains(lossless::raw_words));
  EXPECT_THAT(words, Contains(lossless::fixed_width_words));
  EXPECT_THAT(words, Contains(AllOf(Gt(32), Lt(128))));
  EXPECT_THAT(words, Contains(AllOf(Gt(0), Le(32))));
}

TEST_P(Lossless, NoMatrixGrows) {
  for (const Fill fill : {Fill::gaussian, Fill::random_bits, Fill::heavy_tails}) {
    for (const auto& [rows, columns] :
         {std::pair(1, 1 << 20), {1 << 20, 1}, {33, 32771}, {16131, 65}, {1024, 1024}}) {
      if (fill != Fill::random_bits && rows != 33) continue;
      EXPECT_LT(share_of(dense_weights(GetParam(), fill, rows, columns, random_)), 1.00001)
          << rows << " rows of " << name_of(fill);
    }
  }
}

TEST(LosslessFormat, OneScaleForAllRowsIsKeptOnce) {
  std::mt19937 random(8);
  DenseWeights weights = dense_weights(e4m3, Fill::random_bits, 4096, 3, random);
  std::ranges::fill(weights.scales, 0.5F);
  EXPECT_EQ(expect_round_trip(weights).bytes(), 4096 * 3 + 4);
}

// Its patterns take 16 bits a quad where codes take 8, so a fixed-width tile has 13 bits a weight.
TEST(LosslessFormat, WeightsThatNoTableSuitsStillShrink) {
  std::mt19937 random(8);
  DenseWeights weights{bf16, 256, 1024, std::vector<std::uint8_t>(std::size_t{2} * 256 * 1024)};
  for (int i = 0; i < 256 * 1024; ++i)
    weights.set(i / 1024, i % 1024, (random() & 0x87FF) + 0x3800);
  EXPECT_NEAR(share_of(weights), 13.0 / 16, 0.005);
}

// The fixed part is 11 bits of 16, or 7 of 8.
TEST_P(Lossless, GaussianWeightsAndHalfZerosNeedLittleSideList) {
  const bool is_bf16 = GetParam() == bf16;
  EXPECT_LT(share_of(dense_weights(GetParam(), Fill::gaussian, 512, 2048, random_)),
            is_bf16 ? 0.70 : 0.90);
  EXPECT_LT(share_of(dense_weights(GetParam(), Fill::half_zeros, 512, 2048, random_)),
            is_bf16 ? 0.72 : 0.94);
}

TEST_P(Lossless, ReadsRowsThatLieApart) {
  const DenseWeights wide = dense_weights(GetParam(), Fill::gaussian, 96, 700, random_);
  for (const bool compress : {true, false}) {
    const api::Packed packed = api::pack_on_host(
        {wide.array().data, wide.type, {96, 640}, {700, 1}}, wide.options(compress));
    EXPECT_EQ(packed.is_compressed(), compress);
    const std::size_t width = bytes_of(wide.type);
    std::vector<std::uint8_t> back(width * 96 * 640);
    api::unpack(packed, {back.data(), wide.type, {96, 640}}, nullptr);
    for (std::size_t row = 0; row < 96; ++row)
      EXPECT_TRUE(std::equal(&back[row * 640 * width], &back[row * 640 * width] + 640 * width,
                             &wide.bytes[row * 700 * width]));
  }
}

INSTANTIATE_TEST_SUITE_P(Types, Lossless, testing::Values(bf16, e4m3),
                         [](const auto& each) { return std::string(name_of(each.param)); });

TEST(LosslessFormat, Bf16HoldsEveryE4m3Value) {
  for (std::uint32_t code = 0; code < 256; ++code) {
    const std::uint32_t bits = lossless::widen_e4m3(code);
    EXPECT_THAT(std::bit_cast<float>(bits << 16U), testing::NanSensitiveFloatEq(e4m3_value(code)));
    EXPECT_EQ(bits % 16, 0);
    EXPECT_EQ(lossless::narrow_to_e4m3(bits), code);
  }
}

TEST(LosslessFormat, RefusesWhatItCannotPack) {
  std::vector<float> memory(64);
  void* const data = memory.data();
  const auto refusal = [](const Array& weights, const api::PackOptions& options = {}) {
    return error_of([&] { api::pack_on_host(weights, options); });
  };
  EXPECT_EQ(refusal({data, f16, {4, 4}}), "weights: expected bf16 or e4m3, and they are f16");
  EXPECT_THAT(refusal({data, bf16, {16}}), HasSubstr("expected a matrix"));
  EXPECT_THAT(refusal({data, bf16, {0, 4}}), HasSubstr("must be from 1 to"));
  EXPECT_THAT(refusal({data, bf16, {1 << 20, 1 << 20}}), HasSubstr("N×K at most"));
  EXPECT_THAT(refusal({data, bf16, {4, 4}, {1, 4}}), HasSubstr("a row must be contiguous"));
  EXPECT_THAT(refusal({data, bf16, {4, 4}, {2, 1}}), HasSubstr("at least K elements apart"));
  EXPECT_THAT(refusal({nullptr, bf16, {4, 4}}), HasSubstr("null"));
  EXPECT_THAT(refusal({data, bf16, {4, 4}}, {Array{data, f32, {4}}}), HasSubstr("only e4m3"));
  EXPECT_THAT(refusal({data, e4m3, {4, 4}}, {Array{data, f32, {3}}}), HasSubstr("shape (4)"));
  EXPECT_THAT(refusal({data, e4m3, {4, 4}}, {Array{data, bf16, {4}}}), HasSubstr("expected f32"));
}

TEST(LosslessFormat, RefusesAProductThatItCannotCompute) {
  std::vector<float> memory(64);
  void* const data = memory.data();
  const api::Packed packed = api::pack_on_host({data, bf16, {4, 5}});
  const auto refusal = [&](const Array& x, const Array& out) {
    return error_of([&] { api::linear(x, packed, out, nullptr); });
  };
  EXPECT_THAT(refusal({data, bf16, {2, 5}}, {data, bf16, {2, 4}}), HasSubstr("packed on the host"));
  EXPECT_THAT(refusal({data, f16, {2, 5}}, {data, bf16, {2, 4}}), HasSubstr("need bf16"));
  EXPECT_THAT(refusal({data, bf16, {2, 6}}, {data, bf16, {2, 4}}), HasSubstr("shape (2, 5)"));
  EXPECT_THAT(refusal({data, bf16, {2, 5}}, {data, f32, {2, 4}}), HasSubstr("out: expected bf16"));
  EXPECT_THAT(error_of([&] { api::unpack(packed, {data, f16, {4, 5}}, nullptr); }),
              HasSubstr("out: expected bf16"));
  EXPECT_EQ(api::workspace_bytes({nullptr, bf16, {16, 5}}, packed, {nullptr, bf16, {16, 4}}), 0);
  EXPECT_GT(api::workspace_bytes({nullptr, bf16, {17, 5}}, packed, {nullptr, bf16, {17, 4}}), 40);
}

}  // namespace
}  // namespace perclock::internal
