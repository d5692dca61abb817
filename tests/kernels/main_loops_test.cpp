// The FP4 main loops on a GPU, launched with plans and operands that `linear` would not give them.

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "base/cuda/runtime.hpp"
#include "bench/device/cuda/cuda_device.hpp"
#include "kernels/fp4/device_caps.hpp"
#include "kernels/fp4/prepared.hpp"
#include "support/linear_case.hpp"

namespace perclock::internal {
namespace {

using enum DType;

class CudaMainLoops : public testing::Test {
 protected:
  void SetUp() override {
    if (!count_gpus()) GTEST_SKIP() << "no GPU: " << count_gpus().reason();
  }

  std::mt19937 random_{1};
};

std::vector<WgmmaPlan> every_plan_for(int tokens) {
  std::vector<WgmmaPlan> plans;
  for (int panels = 1; panels <= WgmmaPlan::max_panels(tokens); ++panels) {
    for (int split = 1; split <= WgmmaPlan::max_split; ++split)
      plans.push_back({tokens, panels, split, 3});
    for (const int blocks : {1, 3, 7, 100}) {
      for (int waves = 0; waves <= 2; ++waves)
        plans.push_back({tokens, panels, 1, 3, 0, blocks, waves});
    }
  }
  return plans;
}

TileParams params_of(const LinearCase& it, const PreparedWeights& weights) {
  const auto& x = std::get<Array>(it.x);
  return {{.column_scales = weights.image().column_scales(),
           .x = x.data,
           .tokens = static_cast<int>(x.shape[0]),
           .x_stride = x.strides[0],
           .y = it.y.data,
           .bias = it.options.bias.value_or(Array{}).data,
           .dependent_launch = true},
          weights.image().tiles()};
}

// The last k-tile is ragged. Two products follow each other on one workspace, so a flag that stayed
// set would pass the first one's sums to the second.
void expect_exact(const std::vector<WgmmaPlan>& plans, Fp4Kind kind, int k_tiles,
                  std::mt19937& random) {
  if (current_device_caps(true)->unavailable.contains(Variant::wgmma))
    GTEST_SKIP() << "this GPU has no wgmma";
  const int tokens = plans[0].tokens;
  constexpr std::size_t workspace_bytes = std::size_t{16} << 20U;
  const DeviceMemory workspace = allocate_on_device(workspace_bytes);
  check_cuda(cudaMemset(workspace.get(), 0xFF, workspace_bytes), "");
  const auto random_case = [&] {
    const LinearInputs inputs =
        random_inputs(tokens + 3, 331, 128 * k_tiles - 96, bf16, bf16, true, random);
    return LinearCase(kind == Fp4Kind::mxfp4 ? with_mx_weights(inputs, 127, 128, random) : inputs);
  };
  const auto prepared = [&](const LinearCase& it) {
    const nvfp4::Quantized& q = it.weights;
    if (kind == Fp4Kind::nvfp4) return prepare_weights(q, nullptr);
    return prepare_weights(mxfp4::Quantized{q.rows, q.columns, q.codes, q.scales}, nullptr);
  };
  const std::array cases{random_case(), random_case()};
  const std::array weights{prepared(cases[0]), prepared(cases[1])};
  for (const WgmmaPlan& plan : plans) {
    ASSERT_LE(plan.workspace_bytes(), workspace_bytes);
    for (const LinearCase& it : cases) it.poison();
    for (std::size_t i = 0; i < cases.size(); ++i) {
      launch_wgmma(format_of(kind), params_of(cases.at(i), *weights.at(i)), plan,
                   static_cast<std::byte*>(workspace.get()), nullptr);
    }
    for (const LinearCase& it : cases)
      EXPECT_EQ(it.first_wrong(/*bound=*/false), "") << to_string(plan);
  }
}

class WgmmaPlans : public CudaMainLoops,
                   public testing::WithParamInterface<std::tuple<Fp4Kind, int>> {};

// Each block of any cluster gets some of 31 k-tiles.
TEST_P(WgmmaPlans, AreAllExactOnAUsedWorkspace) {
  expect_exact(every_plan_for(std::get<1>(GetParam())), std::get<0>(GetParam()), 31, random_);
}

// Small enough for racecheck: a cluster, persistent blocks, and stream-K with one and more peers.
TEST_P(WgmmaPlans, OneOfEachScheduleIsExact) {
  const int tokens = std::get<1>(GetParam());
  expect_exact({{tokens, 2, 3, 3},
                {tokens, 2, 1, 3, 0, 4, 0},
                {tokens, 2, 1, 3, 0, 4, 1},
                {tokens, 2, 1, 3, 0, 15, 2}},
               std::get<0>(GetParam()), 5, random_);
}

INSTANTIATE_TEST_SUITE_P(
    CudaMainLoops, WgmmaPlans,
    testing::Combine(testing::Values(Fp4Kind::nvfp4, Fp4Kind::mxfp4),
                     testing::ValuesIn(wgmma_format_of(nvfp4_format()).token_counts)));

// The first GEMM's output is the second one's weights, x and bias. Both run again and again, on
// inputs that alternate, so that anything read early or from a stale cache is the other's.
TEST_F(CudaMainLoops, ADependentLaunchSeesAllThatTheKernelBeforeWrote) {
  constexpr int tokens = 8;
  constexpr int size = 4096;
  const auto source = [&] {
    LinearInputs inputs = random_inputs(64, 4608, size, bf16, bf16, false, random_);
    std::ranges::fill(inputs.bias, 256);  // outputs near it are finite scales too, read as tiles
    return LinearCase(inputs);
  };
  const std::array sources{source(), source()};
  const std::array weights{sources[0].prepare(), sources[1].prepare()};
  const Array& written = sources[0].y;
  const packed::Weights tiles =
      nvfp4_format().weights(static_cast<std::byte*>(written.data), 256, size);
  ASSERT_EQ(tiles.bytes(), 64 * 4608 * 2);
  constexpr std::size_t outputs = std::size_t{tokens} * 256;
  const DeviceMemory y = allocate_on_device(outputs * 2 * 20);

  for (const bool is_wgmma : {false, true}) {
    if (is_wgmma && current_device_caps(true)->unavailable.contains(Variant::wgmma)) continue;
    const auto run = [&](bool dependent) {
      for (std::size_t i = 0; i < 20; ++i) {
        nvfp4::linear(sources.at(i % 2).x, weights.at(i % 2), written, nullptr,
                      {.bias = sources[0].options.bias, .dependent_launch = dependent});
        const TileParams params{{.x = written.data,
                                 .tokens = tokens,
                                 .x_stride = size,
                                 .y = static_cast<std::uint16_t*>(y.get()) + i * outputs,
                                 .bias = written.data,
                                 .dependent_launch = dependent},
                                tiles};
        if (is_wgmma) {
          launch_wgmma(nvfp4_format(), params, {tokens, 1, 4, 3}, nullptr, nullptr);
        } else {
          launch_mma(nvfp4_format(), params, {}, nullptr);
        }
      }
      std::vector<std::uint16_t> bits(outputs * 20);
      check_cuda(cudaMemcpy(bits.data(), y.get(), 2 * bits.size(), cudaMemcpyDefault), "");
      return bits;
    };
    const std::vector<std::uint16_t> expected = run(false);
    ASSERT_FALSE(
        std::equal(expected.begin(), expected.begin() + outputs, expected.begin() + outputs));
    EXPECT_TRUE(run(true) == expected) << (is_wgmma ? "wgmma" : "mma");
  }
}

}  // namespace
}  // namespace perclock::internal
