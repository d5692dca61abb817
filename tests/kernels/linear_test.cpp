// The FP4 GEMM on a GPU.

#include "kernels/fp4/linear.hpp"

#include <cuda.h>

#include <cmath>
#include <future>

#include "base/cuda/context.hpp"
#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "formats/nvfp4.hpp"
#include "kernels/fp4/device_caps.hpp"
#include "kernels/nvfp4/repack.hpp"
#include "support/linear_case.hpp"
#include "support/real_devices.hpp"

namespace perclock::internal {
namespace {

using enum DType;

class CudaLinear : public testing::Test {
 protected:
  void SetUp() override {
    if (!count_gpus()) GTEST_SKIP() << "no GPU: " << count_gpus().reason();
  }

  // "auto", and those that this card can run.
  static std::vector<std::string> variants_for(const LinearInputs& inputs) {
    const LinearProblem problem{static_cast<int>(inputs.m),
                                static_cast<int>(inputs.weights.rows),
                                static_cast<int>(inputs.weights.columns),
                                inputs.x_type,
                                inputs.y_type,
                                inputs.weights.global_scales.size() > 1,
                                !inputs.bias.empty(),
                                true,
                                inputs.weights.is_mx ? Fp4Kind::mxfp4 : Fp4Kind::nvfp4};
    std::vector<std::string> usable{"auto"};
    for (const std::string_view name : names(Variant{})) {
      if (!why_unsupported(parse_name<Variant>("", name), problem,
                           current_device_caps(true)->unavailable))
        usable.emplace_back(name);
    }
    return usable;
  }

  static void expect_right(const LinearInputs& inputs, bool bound) {
    LinearCase it(inputs);
    const nvfp4::Prepared weights = it.prepare();
    for (const std::string& variant : variants_for(inputs)) {
      it.options.variant = variant;
      it.poison();
      nvfp4::linear(it.x, weights, it.y, nullptr, it.options);
      EXPECT_EQ(it.first_wrong(bound), "")
          << formatted("{} at {}x{}x{}, {} to {}", variant, inputs.m, inputs.weights.rows,
                       inputs.weights.columns, name_of(inputs.x_type), name_of(inputs.y_type));
    }
  }

  // As likely under 10 as from 10 to 100.
  std::int64_t up_to(double most) {
    return std::llround(std::pow(most, std::uniform_real_distribution()(random_)));
  }

  LinearInputs any_inputs(int trial, bool is_exact) {
    constexpr std::array<std::pair<DType, DType>, 6> types{
        {{bf16, bf16}, {f16, f16}, {e2m1, bf16}, {e2m1, f16}, {bf16, f16}, {f16, bf16}}};
    const auto [x_type, y_type] = types.at(trial % types.size());
    const std::int64_t m = up_to(600);
    const std::int64_t n = up_to(900);
    LinearInputs inputs = random_inputs(m, n, 16 * up_to(200), x_type, y_type, is_exact, random_);
    if (random_() % 2 == 0) inputs.bias.clear();
    if (random_() % 2 == 0) inputs.layout = ScaleLayout::tiles_128x4;
    inputs.x_padding = 8 * static_cast<std::int64_t>(random_() % 3);
    for (std::int64_t row = 1; row < n && trial % 5 < 2; ++row)
      inputs.weights.global_scales.push_back(
          std::ldexp(inputs.weights.global_scales[0], static_cast<int>(row % 3) - 1));
    return inputs;
  }

  std::mt19937 random_{1};
};

TEST_F(CudaLinear, EveryVariantMeetsTheBoundOnRandomShapes) {
  for (int trial = 0; trial < 90; ++trial) expect_right(any_inputs(trial, false), /*bound=*/true);
}

TEST_F(CudaLinear, SmallIntegersAreExact) {
  for (int trial = 0; trial < 30; ++trial) expect_right(any_inputs(trial, true), /*bound=*/false);
}

TEST_F(CudaLinear, ShapesThatTheNativeVariantsTakeMeetTheBound) {
  for (int trial = 0; trial < 12; ++trial) {
    const std::int64_t m = up_to(600);
    const std::int64_t n = 8 * up_to(100);
    LinearInputs inputs =
        random_inputs(m, n, 32 * up_to(60), e2m1, trial % 3 == 0 ? f16 : bf16, false, random_);
    if (trial % 2 == 0) inputs.bias.clear();
    expect_right(inputs, /*bound=*/true);
  }
}

TEST_F(CudaLinear, RunsFromAThreadThatHasNeverCalledCuda) {
  const LinearCase it(random_inputs(40, 72, 256, bf16, bf16, true, random_));
  const nvfp4::Prepared weights = it.prepare();
  std::async(std::launch::async, [&] {
    nvfp4::linear(it.x, weights, it.y, nullptr, it.options);
  }).get();
  EXPECT_EQ(it.first_wrong(/*bound=*/false), "");
}

TEST_F(CudaLinear, TakesMemoryThatTheCapturingGraphAllocates) {
  const LinearCase it(random_inputs(40, 72, 256, e2m1, bf16, true, random_));
  const nvfp4::Prepared weights = it.prepare();
  const CudaStream stream = create_stream();
  const CapturedGraph graph = capture_graph(stream.get(), [&] {
    constexpr std::size_t bytes = std::size_t{2} * 40 * 72;
    Array y = it.y;
    check_cuda(cudaMallocAsync(&y.data, bytes, stream.get()), "allocating");
    nvfp4::linear(it.x, weights, y, stream.get(), it.options);
    check_cuda(cudaMemcpyAsync(it.y.data, y.data, bytes, cudaMemcpyDeviceToDevice, stream.get()),
               "copying");
    check_cuda(cudaFreeAsync(y.data, stream.get()), "freeing");
  });
  const CudaGraph ready = upload_graph(graph, stream.get());
  check_cuda(cudaGraphLaunch(ready.get(), stream.get()), "replaying");
  EXPECT_EQ(it.first_wrong(/*bound=*/false), "");
}

TEST_F(CudaLinear, TakesTheShardsThatBrokeOthers) {
  for (const auto& [n, k] : {std::pair(160, 4096), {1, 16}, {160, 224}, {65, 240}})
    expect_right(random_inputs(17, n, k, bf16, bf16, true, random_), /*bound=*/false);
}

// x is the identity, so each output is one weight.
TEST_F(CudaLinear, EveryCodeUnderEveryScaleIsExact) {
  for (const DType type : {bf16, f16}) {
    LinearInputs inputs{{256, 16}, 16, type, type, std::vector<double>(256)};
    for (int scale = 0; scale < 256; ++scale) {
      inputs.weights.scales.push_back(scale);
      for (int code = 0; code < 16; code += 2)
        inputs.weights.codes.push_back(code | (code + 1) << 4);
    }
    for (std::size_t i = 0; i < 16; ++i) inputs.x[17 * i] = 1;
    expect_right(inputs, /*bound=*/false);
  }
}

TEST_F(CudaLinear, Mxfp4MeetsTheBoundInEveryVariant) {
  for (int trial = 0; trial < 36; ++trial) {
    const DType x_type = std::array{bf16, f16, bf16, f16, e2m1}.at(trial % 5);
    const std::int64_t k = trial % 6 == 0 ? 2880 : 32 * up_to(100);
    const std::int64_t m = up_to(400);
    const bool is_exact = trial % 4 == 3;
    LinearInputs inputs =
        random_inputs(m, up_to(600), k, x_type, trial % 3 == 0 ? f16 : bf16, is_exact, random_);
    inputs.x_padding = 8 * static_cast<std::int64_t>(trial % 2);
    expect_right(with_mx_weights(inputs, is_exact ? 127 : 100, is_exact ? 128 : 124, random_),
                 !is_exact);
  }
}

// x is the identity, so each output is one weight. The two blocks of a row lie that far apart.
TEST_F(CudaLinear, EveryCodeUnderEveryMxScaleIsExact) {
  for (const auto& [type, apart] : {std::pair(bf16, 0),
                                    {bf16, 126},
                                    {bf16, 127},
                                    {bf16, 252},
                                    {f16, 0},
                                    {f16, 24},
                                    {f16, 25},
                                    {f16, 252}}) {
    LinearInputs inputs{{.columns = 64, .is_mx = true}, 64, type, bf16, std::vector<double>(4096)};
    for (int scale = apart; scale < 256; ++scale) {
      if (scale == 253 || scale == 254) continue;  // FP32 overflows
      ++inputs.weights.rows;
      inputs.weights.scales.push_back(scale);
      inputs.weights.scales.push_back(scale - apart);
      for (int code = 0; code < 64; code += 2)
        inputs.weights.codes.push_back(code % 16 | (code + 1) % 16 << 4);
    }
    for (std::size_t i = 0; i < 64; ++i) inputs.x[65 * i] = 1;
    if (apart <= (type == bf16 ? 126 : 24)) {
      expect_right(inputs, /*bound=*/false);
      continue;
    }
    const LinearCase it(inputs);
    EXPECT_EQ(mxfp4::choose(it.x, it.prepare(), it.y).variant, "fma");
    mxfp4::linear(it.x, it.prepare(), it.y, nullptr);
    EXPECT_EQ(it.first_wrong(/*bound=*/false), "") << name_of(type) << ", " << apart << " apart";
  }
}

TEST_F(CudaLinear, AnInfinityOrANanInXSpoilsOnlyItsOwnRow) {
  LinearInputs inputs = random_inputs(20, 70, 144, bf16, bf16, true, random_);
  inputs.x[143] = NAN;
  inputs.x[5 * std::size_t{144}] = INFINITY;
  expect_right(inputs, /*bound=*/false);
}

TEST_F(CudaLinear, GivesTheSameBitsFromGraphsOnSeveralStreamsAtOnce) {
  for (const DType x_type : {bf16, e2m1}) {
    const LinearInputs inputs = random_inputs(40, 520, 2064, x_type, bf16, false, random_);
    const std::array<LinearCase, 3> cases{LinearCase(inputs), LinearCase(inputs),
                                          LinearCase(inputs)};
    const nvfp4::Prepared weights = nvfp4::prepare(cases[0].weights, nullptr, {.native = true});
    for (const std::string& variant : variants_for(inputs)) {
      const auto replay = [&](const LinearCase& it) {
        nvfp4::LinearOptions options{it.options.bias, variant};
        options.workspace_bytes = nvfp4::choose(it.x, weights, it.y, options).workspace_bytes;
        DeviceMemory workspace = allocate_on_device(options.workspace_bytes + 1);
        options.workspace = workspace.get();
        CudaStream stream = create_stream();
        check_cuda(cudaMemsetAsync(workspace.get(), 0xFF, options.workspace_bytes, stream.get()),
                   "");
        const CapturedGraph graph = capture_graph(
            stream.get(), [&] { nvfp4::linear(it.x, weights, it.y, stream.get(), options); });
        CudaGraph ready = upload_graph(graph, stream.get());
        return std::tuple(std::move(ready), std::move(stream), std::move(workspace));
      };
      const std::array graphs{replay(cases[0]), replay(cases[1]), replay(cases[2])};
      check_cuda(cudaDeviceSynchronize(), "");
      check_cuda(cudaGraphLaunch(std::get<0>(graphs[0]).get(), nullptr), "");
      const std::vector<std::uint16_t> first = cases[0].bits();
      for (const LinearCase& it : cases) it.poison();
      for (int i = 0; i < 30; ++i) {
        const auto& [graph, stream, workspace] = graphs.at(i % 3);
        check_cuda(cudaGraphLaunch(graph.get(), stream.get()), "replaying");
      }
      for (const LinearCase& it : cases) EXPECT_TRUE(it.bits() == first) << variant;
    }
  }
}

TEST_F(CudaLinear, RefusesMemoryThatItCannotUse) {
  const LinearCase it(random_inputs(8, 32, 32, bf16, bf16, true, random_));
  const nvfp4::Prepared weights = it.prepare();
  const auto& x = std::get<Array>(it.x);
  const auto refusal = [&](void* x_data, void* y_data, const nvfp4::LinearOptions& options = {}) {
    return error_of([&] {
      nvfp4::linear(Array{x_data, bf16, x.shape}, weights, {y_data, bf16, it.y.shape}, nullptr,
                    options);
    });
  };
  std::vector<std::uint16_t> on_host(256);
  EXPECT_EQ(refusal(on_host.data(), it.y.data), "x: it is not in a GPU's memory");
  EXPECT_EQ(refusal(x.data, nullptr), "out: it is not in a GPU's memory");
  EXPECT_EQ(refusal(x.data, static_cast<char*>(it.y.data) + 2),
            "out: its address must be a multiple of 16");
  EXPECT_EQ(refusal(x.data, x.data), "out: it overlaps x");
  const DeviceMemory small = allocate_on_device(256);
  EXPECT_THAT(refusal(x.data, it.y.data, {{}, "expand", small.get(), 256}),
              HasSubstr("workspace: it has 256 bytes, and the variant expand needs"));
  EXPECT_THAT(refusal(x.data, it.y.data, {{}, "cublaslt"}),
              HasSubstr("variant=cublaslt: it needs"));
  EXPECT_THAT(it.bits(), Each(0xFFFF));

  nvfp4::Quantized misplaced = it.weights;
  misplaced.scales = reinterpret_cast<std::uint8_t*>(on_host.data());
  EXPECT_EQ(error_of([&] { nvfp4::prepare(misplaced, nullptr); }),
            "the scales of weights: it is not in a GPU's memory");
}

TEST_F(CudaLinear, RefusesAGlobalScaleThatIsNotFinite) {
  LinearInputs inputs = random_inputs(1, 3, 16, bf16, bf16, true, random_);
  inputs.weights.global_scales = {1, 1, INFINITY};
  const LinearCase it(inputs);
  EXPECT_THAT(error_of([&] { nvfp4::prepare(it.weights, nullptr, {.native = true}); }),
              HasSubstr("the global scale of row 2 is inf"));
}

// It takes what an FP4 kernel would be handed, and so tests that too.
void stand_in_for_fp4_cores(const NativeGemmParams& product, Stream stream, float error) {
  const DeviceMemory one = copy_to_device(&error, sizeof error);
  nvfp4::Quantized x = product.x;
  nvfp4::Quantized weights = product.weights;
  x.global_scale = const_cast<float*>(product.alpha_beta);
  weights.global_scale = static_cast<float*>(one.get());
  nvfp4::LinearOptions options{.variant = "mma"};
  if (product.bias != nullptr)
    options.bias = Array{const_cast<void*>(product.bias), product.y_type, {weights.rows}};
  nvfp4::linear(x, nvfp4::prepare(weights, stream),
                {product.y, product.y_type, {x.rows, weights.rows}}, stream, options);
}

TEST_F(CudaLinear, AWrongNativeVariantStepsAsideAndARightOneRuns) {
  DeviceCaps card = query_device_caps();
  card.arch = "sm_120";
  card.native_kernels = {
      {Variant::cublaslt, [](const NativeGemmParams& it,
                             Stream stream) { stand_in_for_fp4_cores(it, stream, 1.001F); }},
      {Variant::sm120_pingpong,
       [](const NativeGemmParams& it, Stream stream) { stand_in_for_fp4_cores(it, stream, 1); }}};
  for (const auto& [variant, launch] : card.native_kernels) card.unavailable.erase(variant);
  std::vector<std::string> warnings;
  const auto checked = std::make_shared<const DeviceCaps>(
      drop_failing_variants(card, gpu_self_check_runner(card),
                            [&](const std::string& text) { warnings.push_back(text); }));
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("cublaslt is disabled")));

  const LinearCase it(random_inputs(130, 136, 96, e2m1, bf16, false, random_));
  const PreparedWeights weights(checked, it.weights, {}, nullptr, {.native = true});
  EXPECT_EQ(choose_linear(it.x, weights, it.y, it.options).variant, "sm120_pingpong");
  launch_linear(it.x, weights, it.y, it.options, nullptr);
  EXPECT_EQ(it.first_wrong(/*bound=*/true), "");
}

TEST_F(CudaLinear, EveryVariantRunsInAContextOfTheCallersOwn) {
  const LinearInputs inputs = random_inputs(300, 520, 1024, bf16, bf16, true, random_);
  expect_right(inputs, /*bound=*/false);
  const auto create = driver_function<decltype(cuCtxCreate)>("cuCtxCreate", 13000);
  const auto destroy = driver_function<decltype(cuCtxDestroy)>("cuCtxDestroy");
  for (int turn = 0; turn < 2; ++turn) {
    CUcontext context = nullptr;
    ASSERT_EQ(create(&context, nullptr, 0, current_device()), CUDA_SUCCESS);
    expect_right(inputs, /*bound=*/false);
    destroy(context);
  }
  expect_right(inputs, /*bound=*/false);
}

TEST_F(CudaLinear, NativeScalesHaveNoSignAndZerosForPadding) {
  LinearInputs inputs = random_inputs(1, 3, 16, bf16, bf16, true, random_);
  inputs.weights.scales = {0x38, 0xB8, 0x01};
  const LinearCase it(inputs);
  Buffer out(DeviceKind::cuda, native_bytes(3, 16), 1);
  out.poison();
  launch_make_native(it.weights, out.data(0), nullptr);
  std::vector<std::uint8_t> expected(512);
  expected[0] = expected[16] = 0x38;
  expected[32] = 0x01;
  EXPECT_EQ(out.read_as<std::uint8_t>(0, 0, 512), expected);
  EXPECT_EQ(out.read_as<std::uint8_t>(0, 512 + 8, 1)[0], inputs.weights.codes[8] ^ 0x88);
}

class Fp4Workload : public OnDevice {};

TEST_P(Fp4Workload, PassesItsCheck) {
  for (const char* const keys :
       {"dtype=bf16", "dtype=f16,operands=codes", "dtype=e2m1,scales=uniform",
        "a=denormal,b=zeros:0.9", "shape=9x40000x8192,variant=expand",
        "shape=9x40001x8192,variant=expand,dtype=e2m1"}) {
    const std::string text =
        formatted("nvfp4,{}{}", keys,
                  std::string_view(keys).starts_with("shape") ? "" : ",shape=33x1000x1040");
    const Check check = run_once(*build(text));
    EXPECT_GT(check.elements, 100) << text;
    EXPECT_EQ(check.first_wrong, std::nullopt) << text;
  }
}

TEST_P(Fp4Workload, PassesItsCheckWithMxfp4) {
  for (const char* const keys :
       {"dtype=bf16", "dtype=f16,b=codes", "scales=uniform", "variant=expand"}) {
    const Check check = run_once(*build(formatted("mxfp4,shape=33x1000x2880,{}", keys)));
    EXPECT_GT(check.elements, 100) << keys;
    EXPECT_EQ(check.first_wrong, std::nullopt) << keys;
  }
}

INSTANTIATE_TEST_SUITE_P(Devices, Fp4Workload, testing::Values("cuda"), device_label);

}  // namespace
}  // namespace perclock::internal
