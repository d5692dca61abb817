#include "kernels/fp4/device_caps.hpp"

#include <algorithm>
#include <array>
#include <cstdio>
#include <random>

#include "base/cuda/context.hpp"
#include "base/cuda/rehearsal.hpp"
#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "kernels/fp4/linear.hpp"
#include "kernels/gemm/arguments.hpp"
#include "kernels/nvfp4/native.hpp"

namespace perclock::internal {
namespace {

void add_cublaslt(DeviceCaps& caps, bool has_fp4_cores) {
  try {
    caps.cublaslt_handle = shared_cublas_handle();
  } catch (const DeviceError& error) {
    caps.unavailable[Variant::expand] = caps.unavailable[Variant::cublaslt] = error.what();
    return;
  }
  if (!has_fp4_cores) return;
  caps.native_kernels[Variant::cublaslt] = [cublaslt_handle = caps.cublaslt_handle](
                                               const NativeGemmParams& params, Stream stream) {
    launch_block_scaled(cublaslt_handle.get(), params, stream);
  };
}

void add_sm120_kernels(DeviceCaps& caps) {
#ifdef PERCLOCK_SM120
  caps.native_kernels[Variant::sm120_pingpong] = launch_sm120_pingpong;
  caps.native_kernels[Variant::sm120_cooperative] = launch_sm120_cooperative;
  caps.native_kernels[Variant::sm120_wide] = launch_sm120_wide;
#else
  for (const Variant variant :
       {Variant::sm120_pingpong, Variant::sm120_cooperative, Variant::sm120_wide})
    caps.unavailable[variant] = "this perclock was built without PERCLOCK_SM120";
#endif
}

constexpr int k = 800;

// All have partial tiles in M, N and K. The large ones have more tiles than a GPU has SMs.
constexpr std::array<LinearProblem, 4> self_check_problems{
    {{2100, 3080, k, DType::e2m1},
     {40, 3080, k, DType::e2m1},
     {300, 264, k, DType::e2m1, DType::f16},
     {2100, 3080, k, DType::e2m1, DType::bf16, false, true}}};

template <class T>
DeviceMemory upload(const std::vector<T>& values) {
  return copy_to_device(values.data(), values.size() * sizeof(T));
}

// Random codes, with scales of 1, 1.5 and 2. A product is then a multiple of 1/16 and at most 144,
// so any sum of k products is exact in FP32.
struct Operand {
  Operand(std::int64_t row_count, float global, std::mt19937& random)
      : rows(row_count), global_scale(upload(std::vector{global})) {
    std::vector<std::uint8_t> bytes(rows * k / 2);
    std::ranges::generate(bytes, std::ref(random));
    codes = upload(bytes);
    bytes.resize(rows * k / 16);
    std::ranges::generate(bytes, [&] { return 0x38 + 4 * (random() % 3); });
    scales = upload(bytes);
  }

  nvfp4::Quantized view() const {
    return {rows, k, static_cast<std::uint8_t*>(codes.get()),
            static_cast<std::uint8_t*>(scales.get()), static_cast<float*>(global_scale.get())};
  }

  std::int64_t rows;
  DeviceMemory global_scale;
  DeviceMemory codes;
  DeviceMemory scales;
};

std::vector<std::uint16_t> run_self_check(const std::shared_ptr<const DeviceCaps>& caps,
                                          Variant variant, const LinearProblem& problem) {
  const std::int64_t m = problem.m;
  const std::int64_t n = problem.n;
  std::mt19937 random(1);
  const Operand x(m, 0.5, random);
  const Operand weights(n, 0.25, random);
  std::vector<std::uint16_t> bits(n);
  std::ranges::generate(bits, [&] { return 0x4180 + random() % 128; });  // 16 to 32, in BF16
  const DeviceMemory bias = upload(bits);
  bits.assign(m * n, 0xFFFF);
  const DeviceMemory y = upload(bits);

  nvfp4::LinearOptions options{.variant = std::string(name_of(variant))};
  if (problem.has_bias) options.bias = Array{bias.get(), problem.y_type, {n}};
  const PreparedWeights prepared(caps, weights.view(), {}, nullptr, {.native = true});
  launch_linear(x.view(), prepared, {y.get(), problem.y_type, {m, n}}, options, nullptr);
  check_cuda(cudaMemcpy(bits.data(), y.get(), bits.size() * sizeof bits[0], cudaMemcpyDefault),
             "checking a variant");
  return bits;
}

std::optional<std::string> self_check_failure(Variant variant, const LinearProblem& problem,
                                              const SelfCheckRunner& run_check,
                                              const std::vector<std::uint16_t>& expected) {
  try {
    const std::vector<std::uint16_t> found = run_check(variant, problem);
    if (found == expected) return std::nullopt;
    return formatted("output {} of its self-check differs from the portable path's",
                     std::ranges::mismatch(found, expected).in1 - found.begin());
  } catch (const DeviceError& error) {
    try {
      run_check(Variant::mma, problem);
    } catch (const DeviceError&) {
      throw DeviceError(formatted("the self-check of the variant {} left the GPU unusable: {}",
                                  name_of(variant), error.what()));
    }
    return formatted("its self-check failed: {}", error.what());
  }
}

}  // namespace

DeviceCaps query_device_caps() {
  require_sm80("the FP4 GEMM");
  const GpuLimits limits = limits_of(current_device());
  const int major = limits.compute_capability / 10;
  DeviceCaps caps{.device = current_device(),
                  .arch = formatted("sm_{}", limits.compute_capability),
                  .sms = limits.sms};
  for (const Fp4Kind kind : {Fp4Kind::nvfp4, Fp4Kind::mxfp4}) {
    if (major == 9) caps.wgmma[kind] = load_wgmma_kernels(wgmma_format_of(format_of(kind)));
  }
  add_cublaslt(caps, major >= 10);
  if (major == 12) add_sm120_kernels(caps);

  for (std::size_t i = 0; i < variant_count; ++i) {
    const auto variant = static_cast<Variant>(i);
    const auto needs = [&](const char* what) {
      caps.unavailable.emplace(variant,
                               formatted("it needs {}, and this GPU is {}", what, caps.arch));
    };
    if (is_wgmma(variant) && major != 9) needs("sm_90");
    if (is_native(variant) && !caps.native_kernels.contains(variant))
      needs(variant == Variant::cublaslt ? "sm_100 or newer" : "sm_120 or sm_121");
  }
  return caps;
}

SelfCheckRunner gpu_self_check_runner(const DeviceCaps& caps) {
  return std::bind_front(run_self_check, std::make_shared<const DeviceCaps>(caps));
}

DeviceCaps drop_failing_variants(DeviceCaps caps, const SelfCheckRunner& run_check,
                                 const std::function<void(const std::string&)>& warn) {
  for (const LinearProblem& problem : self_check_problems) {
    if (caps.native_kernels.empty()) break;
    const std::vector<std::uint16_t> expected = run_check(Variant::mma, problem);
    std::erase_if(caps.native_kernels, [&](const auto& native) {
      const Variant variant = native.first;
      if (why_unsupported(variant, problem, caps.unavailable)) return false;
      const std::optional<std::string> fault =
          self_check_failure(variant, problem, run_check, expected);
      if (!fault) return false;
      caps.unavailable[variant] = *fault;
      caps.failed.insert(variant);
      warn(formatted("the NVFP4 variant {} is disabled on {}: {}", name_of(variant), caps.arch,
                     *fault));
      return true;
    });
  }
  return caps;
}

std::shared_ptr<const DeviceCaps> current_device_caps(bool with_native_kernels) {
  const DeviceCaps& queried = once_per_context([] { return query_device_caps(); });
  const auto& portable = once_per_context([&] {
    auto caps = std::make_shared<DeviceCaps>(queried);
    caps->native_kernels.clear();
    return caps;
  });
  if (!with_native_kernels) return portable;
  return once_per_context([&] {
    return std::make_shared<const DeviceCaps>(
        drop_failing_variants(queried, gpu_self_check_runner(queried), [](const std::string& text) {
          std::fputs(("perclock: warning: " + text + "\n").c_str(), stderr);
        }));
  });
}

}  // namespace perclock::internal
