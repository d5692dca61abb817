#include "bench/workloads/extensions.hpp"
#include "kernels/nvfp4/quantize.hpp"
#include "tools/common/command.hpp"
#include "tools/workloads/fp4_gemm.hpp"
#include "tools/workloads/lossless_gemm.hpp"
#include "tools/workloads/moe_layer.hpp"
#include "tools/workloads/quantize.hpp"

namespace perclock::internal {

Tool kernel_workloads() {
  return {
      .workloads = {
          {"quantize",
           "shape=MxK|N  dtype=bf16|f16|f32  global_scale=auto|NUMBER  scale_layout=rows|128x4\n"
           "via=f16  operands=KIND",
           quantize_recipe},
          {"nvfp4",
           "shape=MxNxK  dtype=bf16|f16|e2m1  variant=auto|mma|wgmma|expand|...\n"
           "operands=|a=|b=|scales=KIND",
           fp4_recipe, "variant", fp4_variants},
          {"mxfp4",
           "shape=MxNxK  dtype=bf16|f16  variant=auto|mma|wgmma|expand|...\n"
           "operands=|a=|b=|scales=KIND",
           fp4_recipe, "variant", fp4_variants},
          {"lossless",
           "shape=MxNxK  dtype=bf16|e4m3  variant=packed|plain|mma|wgmma|expand\n"
           "operands=|a=|b=KIND\n"
           "diagnostics: variant=no_loads|no_exceptions|no_conflicts|no_decoding",
           lossless_recipe},
          {"moe",
           "model=gpt-oss-120b|qwen3.5-35b-a3b|...  tokens=16  routing=uniform|skewed\n"
           "format=  experts=  top_k=  hidden=  intermediate=  activation=  dtype=bf16|f16\n"
           "variant=auto|gemv|mma|wgmma  operands=|a=|b=KIND",
           moe_recipe, "variant", moe_variants}}};
}

GpuQuantizer gpu_quantizer() {
  return [](const Matrix& input, const nvfp4::Quantized& out) {
    launch_nvfp4_quantize(input, out, {}, nullptr);
  };
}

}  // namespace perclock::internal
