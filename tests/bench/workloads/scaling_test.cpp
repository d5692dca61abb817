#include "bench/workloads/gemm/scaling.hpp"

#include <cmath>
#include <cstring>

#include "base/format.hpp"
#include "formats/matrix.hpp"
#include "support/real_devices.hpp"
#include "tools/devices/cublaslt_offers.hpp"

namespace perclock::internal {
namespace {

constexpr std::array scalings{Scaling::row, Scaling::block, Scaling::mxfp8, Scaling::nvfp4};

// A scaled operand as a workload would get it. No GEMM runs, so the host will do.
class ScaledOperands : public testing::Test {
 protected:
  static constexpr std::size_t rows = 130;
  static constexpr std::size_t k = 288;

  std::vector<double> values(Scaling scaling, Side side, const Generator& generator = {},
                             const std::optional<Generator>& scales = {}) {
    const ScaledOperand operand(
        {.shape = {rows, rows, k},
         .arithmetic = {scaling == Scaling::nvfp4 ? DType::e2m1 : DType::e4m3},
         .a = generator,
         .b = generator,
         .scaling = scaling,
         .scales = scales},
        side);
    const auto [codes, its_scales] = operand.inputs(pool_);
    description_ = {};
    const Buffers buffers = pool_.supply({{codes, its_scales}, 1}, description_);
    std::vector<double> all;
    for (std::size_t row = 0; row < rows; ++row) {
      for (const auto& [first, count] :
           {std::pair<std::size_t, std::size_t>{0, 128}, {128, k - 128}})
        std::ranges::copy(
            operand.values(buffers.inputs[0], buffers.inputs[1], 0, row, first, count),
            std::back_inserter(all));
    }
    return all;
  }

  const OperandContents& held(std::size_t operand) const {
    return description_.operands[operand].contents;
  }

  BufferPool pool_{open_device(parse_device("host"))->info(), {.cache = Cache::warm}};
  Description description_;
};

TEST_F(ScaledOperands, HoldTheValuesThatAnUnscaledGemmWouldGet) {
  for (const Side side : {Side::a, Side::b}) {
    std::vector<float> drawn(rows * k);
    const auto bytes = pool_.draw({}, DType::f32, drawn.size(), static_cast<unsigned>(side));
    std::memcpy(drawn.data(), bytes.data(), bytes.size());
    for (const Scaling scaling : scalings) {
      const bool is_fp4 = scaling == Scaling::nvfp4;
      const double unit = is_fp4 ? abs_max_of(drawn).largest / 2688 : 1;
      const std::vector<double> found = values(scaling, side);
      for (std::size_t i = 0; i < drawn.size(); ++i) {
        const double largest = abs_max_of(std::span(drawn).subspan(i / 16 * 16, 16)).largest;
        ASSERT_NEAR(found[i] * unit, drawn[i],
                    is_fp4 ? largest / 5.5 : std::abs(drawn[i]) / 16 + 1e-4)
            << name_of(scaling);
      }
    }
  }
}

TEST_F(ScaledOperands, AreDescribedByTheirStoredElements) {
  values(Scaling::nvfp4, Side::a, {OperandKind::codes});
  EXPECT_EQ(held(0).elements, rows * k);
  EXPECT_EQ(held(0).distinct_values, 16);
  EXPECT_NEAR(held(0).zero_share, 2 / 16.0, 0.01);
  EXPECT_NEAR(held(0).bit_entropy, 1, 0.001);
  EXPECT_EQ(description_.bytes, rows * k / 2 + std::size_t{256} * 20 + 1);
  values(Scaling::block, Side::b, {OperandKind::zeros, 0.9});
  EXPECT_NEAR(held(0).zero_share, 0.9, 0.01);
}

TEST_F(ScaledOperands, TakeGivenScalesWithoutTheirSigns) {
  const Generator ones{OperandKind::constant};
  const Generator signs{OperandKind::sign};
  EXPECT_THAT(values(Scaling::row, Side::a, ones, signs), Each(448));
  EXPECT_THAT(values(Scaling::block, Side::b, ones, signs), Each(448));
  EXPECT_THAT(values(Scaling::mxfp8, Side::a, ones, signs), Each(256));
  EXPECT_THAT(values(Scaling::nvfp4, Side::a, ones, signs), Each(6 * 448));
}

TEST(ScaledRecipe, ChoosesItsTypeAndRefusesWhatDoesNotGoTogether) {
  const auto terms = [](const std::string& text) {
    return joined(read_recipe(text, DeviceKind::cuda).terms, ",");
  };
  EXPECT_THAT(terms("gemm,scaling=block"), HasSubstr("dtype=e4m3,scaling=block"));
  EXPECT_EQ(terms("gemm,dtype=e2m1,scales=codes"), terms(terms("gemm,scaling=nvfp4,scales=codes")));
  for (const auto& [text, message] : std::vector<std::pair<std::string, std::string>>{
           {"gemm,scaling=nvfp4,shape=4096x4096x232",
            "NVFP4 needs K to be a multiple of 16 (nearest: 224 or 240)"},
           {"gemm,scaling=mxfp8,shape=48", "MXFP8 needs K to be a multiple of 32"},
           {"gemm,scaling=row,dtype=bf16", "e4m3 with row"},
           {"gemm,scaling=none,dtype=e2m1", "e2m1 goes with scaling=nvfp4"},
           {"gemm,scaling=row,layout=nn", "the layout is nt"},
           {"gemm,scales=normal", "goes with scaling="},
           {"grouped,dtype=e2m1", "only gemm"},
           {"read,dtype=e2m1", "only with scales"}}) {
    EXPECT_THAT(error_of([&] { terms(text); }), HasSubstr(message));
  }
}

class ScaledGemm : public OnDevice {};
INSTANTIATE_TEST_SUITE_P(Real, ScaledGemm, testing::Values("cuda"), device_label);

TEST_P(ScaledGemm, IsRightWhereCublasLtOffersItAndRefusedElsewhere) {
  // "right", or what went wrong.
  const auto outcome = [&](const std::string& scaling, const char* keys) {
    try {
      return run_once(*build(formatted("gemm,scaling={},{}", scaling, keys)))
          .first_wrong.value_or("right");
    } catch (const std::runtime_error& error) {
      return std::string(error.what());
    }
  };
  const testing::Matcher<std::string> right = "right";
  const testing::Matcher<std::string> refused = HasSubstr("perclock devices lists");
  for (const GemmOffer& offer : ask_cublaslt()) {
    if (offer.layout != "nt" || offer.scaling == "none" || offer.scaling == "tensor") continue;
    for (const char* const keys :
         {"shape=128", "shape=256x384x640,scales=uniform", "shape=128x256x1024,operands=codes",
          "shape=512,operands=zeros:0.9"}) {
      EXPECT_THAT(outcome(offer.scaling, keys), offer.algorithms.optional() > 0 ? right : refused)
          << offer.scaling << ": " << keys;
    }
    for (const char* const ragged : {"shape=1x256x256", "shape=130x256x288", "shape=144x160x1024"})
      EXPECT_THAT(outcome(offer.scaling, ragged), testing::AnyOf(right, refused))
          << offer.scaling << ": " << ragged;
  }
}

}  // namespace
}  // namespace perclock::internal
