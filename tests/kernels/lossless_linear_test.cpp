// lossless::unpack and lossless::linear on a GPU.

#include <cmath>

#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "kernels/lossless/dispatch.hpp"
#include "kernels/lossless/fused.hpp"
#include "kernels/lossless/gpu.hpp"
#include "kernels/lossless/packed.hpp"
#include "kernels/lossless/wgmma.hpp"
#include "support/checked_product.hpp"
#include "support/dense_weights.hpp"
#include "support/real_devices.hpp"

namespace perclock::internal {
namespace {

namespace api = perclock::lossless;
using enum DType;

struct Tokens {
  std::int64_t m = 1;
  DType type = bf16;
  DType y_type = type;
  bool has_bias = false;
  std::int64_t padding = 0;
  const char* variant = "auto";
};

class CudaLossless : public testing::TestWithParam<DType> {
 protected:
  void SetUp() override {
    if (!count_gpus()) GTEST_SKIP() << "no GPU: " << count_gpus().reason();
  }

  DenseWeights weights_of(Fill fill, std::int64_t n, std::int64_t k) {
    return dense_weights(GetParam(), fill, n, k, random_);
  }

  // They are small, so that FP32 holds the sums even of the largest weights.
  std::vector<double> draw(std::int64_t count, DType type) {
    std::vector<double> values(count);
    for (double& each : values)
      each = rounded(type, std::normal_distribution(0.0, 0x1p-9)(random_));
    return values;
  }

  static std::vector<DType> token_types() {
    return GetParam() == e4m3 ? std::vector{bf16, f16} : std::vector{bf16};
  }

  // Both packed and plain.
  void expect_right(const DenseWeights& weights, const Tokens& tokens, std::vector<double> x = {},
                    bool bound = true) {
    const std::int64_t k = weights.columns;
    if (x.empty()) x = draw(tokens.m * k, tokens.type);
    CheckedProduct it(x, weights.values(), k,
                      draw(tokens.has_bias ? weights.rows : 0, tokens.y_type), tokens.y_type,
                      static_cast<double>(k) * 0x1p-126);
    const Array on_gpu = it.upload_tokens(x, tokens.type, tokens.padding);
    for (const bool compress : {true, false}) {
      const api::Packed packed = api::pack(weights.array(), nullptr, weights.options(compress));
      compressed_ += packed.is_compressed() ? 1 : 0;
      it.poison();
      api::LinearOptions options{it.bias};
      if (packed.is_compressed()) options.variant = tokens.variant;
      api::linear(on_gpu, packed, it.y, nullptr, options);
      EXPECT_EQ(it.first_wrong(bound), "")
          << formatted("{}x{}x{}, {} to {}, compressed: {}", tokens.m, weights.rows, k,
                       name_of(tokens.type), name_of(tokens.y_type), packed.is_compressed());
    }
  }

  // From the GPU, and back to it.
  static void expect_round_trip(const DenseWeights& weights) {
    const std::size_t bytes = weights.bytes.size();
    const DeviceMemory memory = copy_to_device(weights.bytes.data(), bytes);
    const Array on_gpu{memory.get(), weights.type, {weights.rows, weights.columns}};
    const api::Packed packed = api::pack(on_gpu, nullptr, weights.options());
    check_cuda(cudaMemset(memory.get(), 0xA5, bytes), "");
    api::unpack(packed, on_gpu, nullptr);
    std::vector<std::uint8_t> back(bytes);
    check_cuda(cudaMemcpy(back.data(), memory.get(), bytes, cudaMemcpyDefault), "unpacking");
    EXPECT_TRUE(back == weights.bytes) << weights.rows << "x" << weights.columns;
  }

  std::mt19937 random_{8};
  int compressed_ = 0;
};

TEST_P(CudaLossless, UnpacksEveryPatternAndAnyValues) {
  expect_round_trip(every_pattern(GetParam(), random_));
  for (const Fill fill : all_fills) {
    SCOPED_TRACE(name_of(fill));
    for (const auto& [n, k] : {std::pair(1, 1), {255, 1019}, {127, 4600}})
      expect_round_trip(weights_of(fill, n, k));
  }
}

TEST_P(CudaLossless, PacksToTheSameBytesAsTheHost) {
  int coded = 0;
  const auto expect_same = [&](const DenseWeights& weights) {
    const DeviceMemory memory = copy_to_device(weights.bytes.data(), weights.bytes.size());
    // The narrower one's rows are strided.
    for (const std::int64_t k : {weights.columns, (weights.columns * 9 + 9) / 10}) {
      Array given = weights.array();
      given.shape[1] = k;
      given.strides = {weights.columns, 1};
      const lossless::Image expected = pack_to_host(given, std::nullopt, weights.options());
      given.data = memory.get();
      const auto packed = pack_weights(given, nullptr, weights.options());
      std::vector<std::byte> bytes(packed->layout().bytes());
      check_cuda(
          cudaMemcpy(bytes.data(), packed->image().bytes.get(), bytes.size(), cudaMemcpyDefault),
          "");
      EXPECT_TRUE(
          std::ranges::equal(bytes, std::span(expected.bytes.get(), expected.layout.bytes())))
          << weights.rows << "x" << k;
      coded += expected.layout.is_coded ? 1 : 0;
    }
  };
  expect_same(every_pattern(GetParam(), random_));
  for (const Fill fill : all_fills) {
    SCOPED_TRACE(name_of(fill));
    for (const auto& [n, k] : {std::pair(1, 1), {255, 1019}, {127, 4600}, {512, 640}})
      expect_same(weights_of(fill, n, k));
  }
  EXPECT_GE(coded, 15);
}

TEST_P(CudaLossless, MeetsItsBoundOnAnyValues) {
  for (const Fill fill : all_fills) {
    SCOPED_TRACE(name_of(fill));
    const DenseWeights weights = weights_of(fill, 127, 4592);
    for (const DType type : token_types()) {
      for (const std::int64_t m : {1, 13, 17}) expect_right(weights, {m, type});
      for (const char* const variant : {"mma", "expand"})
        expect_right(weights, {.m = 35, .type = type, .variant = variant});
    }
  }
  EXPECT_GE(compressed_, 15);
}

// Each token picks one column, so every weight must come out as it went in.
TEST_P(CudaLossless, MultipliesEveryFinitePatternExactly) {
  DenseWeights weights = every_pattern(GetParam(), random_);
  std::ranges::fill(weights.scales, 1);
  const std::vector<double> values = weights.values();
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    if (!std::isfinite(values[i])) weights.set(i / weights.columns, i % weights.columns, 0);
  }
  for (const DType type : token_types()) {
    for (std::int64_t first = 0; first < weights.columns; first += 16) {
      std::vector<double> x(16 * weights.columns);
      for (std::int64_t i = 0; i < 16; ++i) x[i * weights.columns + first + i] = 1;
      expect_right(weights, {16, type}, x, /*bound=*/false);
      x.resize(17 * weights.columns);
      expect_right(weights, {17, type}, x, /*bound=*/false);
    }
  }
  EXPECT_GE(compressed_, 16);
}

TEST_P(CudaLossless, TakesOneScaleForAllRows) {
  DenseWeights weights = weights_of(Fill::gaussian, 64, 1024);
  std::ranges::fill(weights.scales, 0.003F);
  for (const std::int64_t m : {2, 30}) expect_right(weights, {m});
  EXPECT_EQ(api::pack(weights.array(), nullptr, weights.options()).scales(), weights.scales);
}

TEST_P(CudaLossless, SmallIntegersAreExactAtEveryM) {
  const DenseWeights weights = weights_of(Fill::integers, 95, 1152);
  for (std::int64_t m = 1; m <= 18; ++m) {
    std::vector<double> x(m * weights.columns);
    for (double& each : x) each = static_cast<double>(random_() % 9) - 4;
    expect_right(weights, {m}, x, /*bound=*/false);
  }
  EXPECT_EQ(compressed_, 18);
}

TEST_P(CudaLossless, TakesAnyShapeStrideAndBias) {
  const auto up_to = [&](double most) {
    return std::llround(std::pow(most, std::uniform_real_distribution()(random_)));
  };
  for (int i = 0; i < 60; ++i) {
    // Every other shape is nearly whole tiles, which packing needs in order to pay.
    const std::int64_t n = i % 2 == 0 ? up_to(300) : 32 * (3 + up_to(6)) - i % 3;
    const std::int64_t k =
        i % 2 == 0 ? up_to(3000) : 64 * (8 + up_to(40)) - i % 11 * (i % 4 == 1 ? 1 : 8) % 24;
    const std::vector<DType> types = token_types();
    expect_right(weights_of(Fill::gaussian, n, k),
                 {up_to(40), types[random_() % types.size()], i % 5 == 0 ? f16 : bf16, i % 3 == 0,
                  i % 7 < 4 ? 0 : up_to(16)});
  }
  EXPECT_GE(compressed_, 25);
}

// Here a warp takes many tiles, and not all blocks are resident at once.
TEST_P(CudaLossless, TakesManyRows) {
  expect_right(weights_of(Fill::patches, 3000, 1920), {3});
  expect_right(weights_of(Fill::gaussian, 50001, 128), {9});
  EXPECT_EQ(compressed_, 2);
}

TEST_P(CudaLossless, InfinityAndNanSpreadAsInADenseProduct) {
  const bool is_fp8 = GetParam() == e4m3;
  for (const std::int64_t k : {2040, 2043}) {
    DenseWeights weights = weights_of(Fill::gaussian, 255, k);
    weights.set(3, 70, is_fp8 ? 0xFF : 0x7FC1);       // NaN
    weights.set(40, 1984, is_fp8 ? 0x7F : 0xFF80);    // -Inf, in a tile with padding
    weights.set(254, k - 1, is_fp8 ? 0x7E : 0x7F80);  // Inf
    weights.set(100, 500, 0);                         // which makes Inf a NaN
    weights.set(101, 500, is_fp8 ? 0x81 : 0x8080);    // which is tiny, and keeps it
    for (const DType type : token_types()) {
      for (const std::int64_t m : {5, 12, 20}) {
        std::vector<double> x = draw(m * k, type);
        x[500] = INFINITY;
        x[k + 1984] = 0;
        x[2 * k + 9] = NAN;
        x[4 * k - 1] = -HUGE_VAL;
        expect_right(weights, {m, type}, x);
      }
    }
  }
  EXPECT_GE(compressed_, 6);
}

TEST_P(CudaLossless, GivesTheSameBitsFromGraphsOnSeveralStreams) {
  const DenseWeights weights = weights_of(Fill::patches, 512, 2048);
  const api::Packed packed = api::pack(weights.array(), nullptr, weights.options());
  for (const std::int64_t m : {7, 40}) {
    const std::vector<double> x = draw(m * weights.columns, bf16);
    const auto replay = [&] {
      CheckedProduct it(x, weights.values(), weights.columns, {}, bf16);
      const Array tokens = it.upload_tokens(x, bf16, 0);
      api::LinearOptions options{.workspace_bytes = api::workspace_bytes(tokens, packed, it.y)};
      options.workspace = it.upload(std::vector<std::uint8_t>(options.workspace_bytes + 1, 0xFF));
      CudaStream stream = create_stream();
      const CapturedGraph graph = capture_graph(
          stream.get(), [&] { api::linear(tokens, packed, it.y, stream.get(), options); });
      if (api::choose(tokens, packed, it.y).variant != "expand") {
        EXPECT_EQ(count_nodes(graph), 1);
      }
      CudaGraph ready = upload_graph(graph, stream.get());
      return std::tuple(std::move(it), std::move(ready), std::move(stream));
    };
    const std::array graphs{replay(), replay(), replay()};
    for (int i = 0; i < 30; ++i) {
      const auto& [it, graph, stream] = graphs.at(i % 3);
      check_cuda(cudaGraphLaunch(graph.get(), stream.get()), "replaying");
    }
    const CheckedProduct& first = std::get<0>(graphs[0]);
    EXPECT_EQ(first.first_wrong(/*bound=*/true), "");
    for (const auto& each : graphs) EXPECT_TRUE(std::get<0>(each).bits() == first.bits());
  }
}

TEST_P(CudaLossless, TakesAWorkspaceThatWasSizedWithoutTheStride) {
  const DenseWeights weights = weights_of(Fill::gaussian, 512, 2048);
  const api::Packed packed = api::pack(weights.array(), nullptr, weights.options());
  const std::vector<double> x = draw(20 * weights.columns, bf16);
  CheckedProduct it(x, weights.values(), weights.columns, {}, bf16);
  api::LinearOptions options{.workspace_bytes = api::workspace_bytes(
                                 {nullptr, bf16, {20, weights.columns}}, packed, it.y)};
  options.workspace = it.upload(std::vector<std::uint8_t>(options.workspace_bytes + 1));
  api::linear(it.upload_tokens(x, bf16, 4), packed, it.y, nullptr, options);
  EXPECT_EQ(it.first_wrong(/*bound=*/true), "");
}

TEST_P(CudaLossless, RefusesMemoryThatItCannotUse) {
  const DenseWeights weights = weights_of(Fill::gaussian, 64, 64);
  const api::Packed packed = api::pack(weights.array(), nullptr, weights.options());
  std::vector<double> values = draw(std::int64_t{20} * 64, bf16);
  CheckedProduct it(values, weights.values(), 64, {}, bf16);
  const Array x = it.upload_tokens(values, bf16, 0);
  const auto refusal = [&](void* x_data, void* y_data, const api::LinearOptions& options = {}) {
    return error_of([&] {
      api::linear({x_data, bf16, x.shape}, packed, {y_data, bf16, it.y.shape}, nullptr, options);
    });
  };
  EXPECT_EQ(refusal(values.data(), it.y.data), "x: it is not in a GPU's memory");
  EXPECT_EQ(refusal(static_cast<char*>(x.data) + 2, it.y.data),
            "x: its address must be a multiple of 16");
  EXPECT_EQ(refusal(x.data, x.data), "out: it overlaps x");
  EXPECT_THAT(refusal(x.data, it.y.data, {{}, it.upload(values), 256, "expand"}),
              HasSubstr("workspace: it has 256 bytes"));
  EXPECT_EQ(error_of([&] { api::unpack(packed, weights.array(), nullptr); }),
            "out: it is not in a GPU's memory");
  EXPECT_THAT(it.bits(), Each(0xFFFF));
}

class BlockScales : public CudaLossless {};

TEST_P(BlockScales, MeetTheBoundAtAnyShape) {
  for (const auto& [n, k] : {std::pair(1, 1), {129, 130}, {319, 1019}, {415, 2168}}) {
    DenseWeights weights = weights_of(k > 2000 ? Fill::patches : Fill::gaussian, n, k);
    draw_block_scales(weights, random_);
    expect_round_trip(weights);
    for (const DType type : token_types()) {
      for (const std::int64_t m : {1, 13, 17, 70}) expect_right(weights, {m, type, bf16, true});
      expect_right(weights, {.m = 70, .type = type, .variant = "mma"});
    }
    if (k > 2000) expect_right(weights, {1100});
  }
  EXPECT_EQ(compressed_, 21);
}

TEST_P(BlockScales, OfAnyMagnitudeCannotOverflowTheSums) {
  DenseWeights weights = weights_of(Fill::gaussian, 384, 768);
  weights.by_blocks = true;
  weights.scales = {1e10F, 1e-8F, 1e-26F, 1e-44F, 0, 3,      1e-44F, 1e-20F, 0,
                    1e-9F, 1e20F, 1e2F,   0,      0, 1e-30F, 0,      2e-31F, 0};
  for (const std::int64_t m : {3, 40, 250}) expect_right(weights, {m});
}

INSTANTIATE_TEST_SUITE_P(CudaLossless, BlockScales, testing::Values(e4m3));

class LosslessWgmma : public CudaLossless {
 protected:
  // The last tiles of tokens, rows and K are all ragged. Some tiles are raw or of fixed width.
  using Plans = std::function<std::vector<WgmmaPlan>(int tokens)>;

  void expect_right_with(const Plans& plans_for, int k_tiles) {
    if (!lossless::current_gpu_for(lossless::Kind::bf16).wgmma())
      GTEST_SKIP() << "this GPU has no wgmma";
    DenseWeights weights = weights_of(Fill::patches, 350, 64 * k_tiles - 8);
    expect_right_with(plans_for, weights);
    if (GetParam() != e4m3) return;
    draw_block_scales(weights, random_);
    expect_right_with(plans_for, weights);
  }

  void expect_right_with(const Plans& plans_for, const DenseWeights& weights) {
    const auto packed = pack_weights(weights.array(), nullptr, weights.options());
    const lossless::Image& image = packed->image();
    const WgmmaFormat& format = lossless::wgmma_format(image.layout.kind());
    ASSERT_TRUE(image.layout.is_coded);
    constexpr std::size_t workspace_bytes = std::size_t{16} << 20U;
    const DeviceMemory workspace = allocate_on_device(workspace_bytes);
    check_cuda(cudaMemset(workspace.get(), 0xFF, workspace_bytes), "");
    for (const int tokens : format.token_counts) {
      const DType type = token_types().at(tokens / 32 % token_types().size());
      const std::vector<double> x = draw((tokens + 3) * weights.columns, type);
      CheckedProduct it(x, weights.values(), weights.columns, {}, bf16,
                        static_cast<double>(weights.columns) * 0x1p-126);
      GemmParams<lossless::Weights> params{{.x = it.upload_tokens(x, type, 0).data,
                                            .x_type = type,
                                            .tokens = tokens + 3,
                                            .x_stride = weights.columns,
                                            .y = it.y.data},
                                           view_of(image, 0, image.layout.rows)};
      if (image.layout.kind() == lossless::Kind::fp8)
        params.column_scales =
            reinterpret_cast<const float*>(image.bytes.get() + image.layout.scales());
      for (WgmmaPlan plan : plans_for(tokens)) {
        plan.tile_bytes = format.blank.tile_bytes;
        plan.boxes = format.blank.boxes;
        plan.scratch_bytes = format.blank.scratch_bytes;
        it.poison();
        launch_wgmma(format.kernel(type, tokens), params, plan,
                     static_cast<std::byte*>(workspace.get()), nullptr);
        EXPECT_EQ(it.first_wrong(/*bound=*/true), "") << to_string(plan);
      }
    }
  }
};

TEST_P(LosslessWgmma, MeetsItsBoundWithAnyPlan) {
  expect_right_with(
      [](int tokens) {
        std::vector<WgmmaPlan> plans;
        for (int panels = 1; panels <= WgmmaPlan::max_panels(tokens); ++panels) {
          for (const int split : {1, 2, 5, 8}) plans.push_back({tokens, panels, split, 3});
          for (const int blocks : {3, 7, 100}) {
            for (int waves = 0; waves <= 2; ++waves)
              plans.push_back({tokens, panels, 1, 3, 0, blocks, waves});
          }
        }
        return plans;
      },
      31);
}

// Small enough for racecheck, and still with every kernel.
TEST_P(LosslessWgmma, MeetsItsBoundWithOneOfEachSchedule) {
  expect_right_with(
      [](int tokens) {
        const WgmmaPlan stream_k{tokens, 2, 1, 3, 0, 15, 2};
        if (tokens != 32 && tokens != 144) return std::vector{stream_k};
        return std::vector<WgmmaPlan>{{tokens, 2, 3, 3}, {tokens, 2, 1, 3, 0, 4, 0}, stream_k};
      },
      15);
}

INSTANTIATE_TEST_SUITE_P(Cuda, LosslessWgmma, testing::Values(bf16, e4m3),
                         [](const auto& each) { return std::string(name_of(each.param)); });
INSTANTIATE_TEST_SUITE_P(Types, CudaLossless, testing::Values(bf16, e4m3),
                         [](const auto& each) { return std::string(name_of(each.param)); });

}  // namespace
}  // namespace perclock::internal
