#include "bench/analysis/analyse.hpp"
#include "bench/model/kernel_name.hpp"
#include "bench/report/terminal.hpp"
#include "support/expect.hpp"
#include "support/runs.hpp"

namespace perclock::internal {
namespace {

using testing::ContainsRegex;

TEST(KernelName, KeepsWhatTheKernelDoes) {
  const std::vector<std::pair<std::string, std::string>> names{
      {"rms_norm", "rms_norm"},
      {"nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_NNT",
       "nvjet_sm90_tst_256x128_64x4_1x2_h_bz_coopA_NNT"},
      {"my::(anonymous namespace)::scale(float*, int)", "scale"},
      {"void at::native::vectorized_elementwise_kernel<8, at::native::CUDAFunctor_add<c10::"
       "BFloat16>, std::array<char*, 3ul> >(int, at::native::CUDAFunctor_add<c10::BFloat16>)",
       "vectorized_elementwise_kernel[add]"},
      {"void at::native::elementwise_kernel<128, 4, at::native::gpu_kernel_impl_nocast<at::native::"
       "BinaryFunctor<float, float, float, at::native::binary_internal::MulFunctor<float> > >(int)",
       "elementwise_kernel[Mul]"},
      {"void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, at::native::MeanOps<"
       "float>, unsigned int> >(int)",
       "reduce_kernel[Mean]"},
      {"void cutlass::Kernel2<cutlass_80_wmma_tensorop_bf16_s161616gemm>(Params)",
       "cutlass_80_wmma_tensorop_bf16_s161616gemm"},
      {"", ""}};
  for (const auto& [whole, expected] : names) EXPECT_EQ(short_name({.name = whole}), expected);
}

TEST(Step, GivesEachKernelsCallsTimeAndShareAndSaysWhetherTheHostIsTheLimit) {
  Recording recording =
      simulate({{.cycles = 165e3, .draw = 0.1}}, only(RegimeChoice::interleaved, 0.01)).recording;
  recording.cases[0].trace = Trace{.kernels = {{.name = "norm", .duration_s = 5e-6},
                                               {.name = "gemm", .duration_s = 70e-6},
                                               {.name = "norm", .duration_s = 15e-6}},
                                   .transfers = 1,
                                   .transfers_s = 4e-6,
                                   .gaps_s = 6e-6};
  const auto text_with = [&](double host_s) {
    recording.cases[0].eager = EagerPass{.host_s = host_s};
    return render_for_terminal(study_of(analyse(recording)), std::nullopt);
  };
  EXPECT_THAT(text_with(20e-6),
              ContainsRegex("gemm +1 +70.0 µs +70.0%\n +norm +2 +20.0 µs +20.0%\n"
                            " +.copies and fills. +1 +4.00 µs +4.0+%\n +.gaps. +- +6.00 µs +6.0+%\n"
                            ".*The GPU is the limit"));
  EXPECT_THAT(text_with(140e-6), HasSubstr("the host is the limit: it needs 140 µs"));
}

}  // namespace
}  // namespace perclock::internal
