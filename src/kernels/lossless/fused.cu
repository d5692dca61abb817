// The dense GEMM on mma.sync.

#include "base/cuda/runtime.hpp"
#include "formats/scale_grid.hpp"
#include "kernels/gemm/schedule.hpp"
#include "kernels/lossless/fused.hpp"
#include "kernels/lossless/mma_loop.cuh"
#include "kernels/lossless/plain_reader.cuh"

namespace perclock::internal::lossless {
namespace {

template <Kind Of, class Reader, class Input, int BFrags, bool Scalar, bool LoadsEveryTile>
__global__ __launch_bounds__(lanes* resident_warps(Of, BFrags, Scalar),
                             1) void lossless_kernel(const __grid_constant__ FusedParams params) {
  extern __shared__ float4 partials[];  // NOLINT(modernize-avoid-c-arrays)
  __shared__ array<ScaleBias, tile_rows> scale_bias;

  const int warp = warp_id();
  const int warps = static_cast<int>(blockDim.x / lanes);
  // Blocks that share weights run together, so that only one finds them in DRAM.
  constexpr bool takes_any_m = BFrags > (Of == Kind::fp8_block ? 1 : 2);
  const int token_tiles = takes_any_m ? ceil_div(params.tokens, 8 * BFrags) : 1;
  const int panel = static_cast<int>(blockIdx.x) / token_tiles;
  const int first_token = static_cast<int>(blockIdx.x) % token_tiles * 8 * BFrags;
  multiply_panel<Of, Reader, TokenReader<Reader, BFrags, Scalar>, Input, BFrags, LoadsEveryTile>(
      params, panel, first_token, warp, partials, [&] {
        if (warp == 0)
          scale_bias[lane_id()] = load_scale_bias(params, panel * tile_rows + lane_id());
      });
  for (int i = warp; i < row_halves * BFrags; i += warps) {
    const int row = i / BFrags * (tile_rows / row_halves);
    TileWriter(params, first_token, panel * tile_rows + row, &scale_bias[row])
        .write(i % BFrags,
               reduce_partials(&partials[i * lanes + lane_id()], warps, warp_vectors(BFrags)));
  }
}

struct Kernel {
  void (*function)(FusedParams);
  int b_frags;
  int resident_warps;
};

template <Kind Of, class Input, bool Coded, int BFrags, bool Scalar = false,
          Ablation Ablated = Ablation::none>
Kernel kernel() {
  using Reader = std::conditional_t<Coded, CodedReaderOf<Of, Input, Ablated>,
                                    PlainReader<type_of(Of), Scalar>>;
  return {lossless_kernel<Of, Reader, Input, BFrags, Scalar, Ablated != Ablation::loads>, BFrags,
          resident_warps(Of, BFrags, Scalar)};
}

bool scalar_loads(const FusedParams& params) {
  return params.weights.scalar_loads() || params.weights.columns % 8 != 0 ||
         params.x_stride % 8 != 0;
}

template <Kind Of, class Input, bool Coded>
Kernel sized_kernel(const FusedParams& params) {
  if (scalar_loads(params)) return kernel<Of, Input, Coded, 2, true>();
  if constexpr (Coded) {
    if (params.tokens > few_tokens) return kernel<Of, Input, Coded, 4>();
  }
  return params.tokens > 8 ? kernel<Of, Input, Coded, 2>() : kernel<Of, Input, Coded, 1>();
}

template <Kind Of, class Input>
Kernel unablated_kernel(const FusedParams& params) {
  return params.weights.is_coded() ? sized_kernel<Of, Input, true>(params)
                                   : sized_kernel<Of, Input, false>(params);
}

template <Kind Of>
Kernel kernel_for_bf16(const FusedParams& params, Ablation ablation) {
  using Input = __nv_bfloat16;
  switch (ablation) {
    case Ablation::loads: return kernel<Of, Input, true, 1, false, Ablation::loads>();
    case Ablation::exceptions: return kernel<Of, Input, true, 1, false, Ablation::exceptions>();
    case Ablation::conflicts: return kernel<Of, Input, true, 1, false, Ablation::conflicts>();
    case Ablation::decoding: return kernel<Of, Input, true, 1, false, Ablation::decoding>();
    case Ablation::none: break;
  }
  return unablated_kernel<Of, Input>(params);
}

Kernel kernel_for(const FusedParams& params, Ablation ablation) {
  const bool is_f16 = params.x_type == DType::f16;
  if (params.weights.block_scales != nullptr) {
    return is_f16 ? unablated_kernel<Kind::fp8_block, __half>(params)
                  : unablated_kernel<Kind::fp8_block, __nv_bfloat16>(params);
  }
  if (is_f16) return unablated_kernel<Kind::fp8, __half>(params);
  return params.weights.type == DType::bf16 ? kernel_for_bf16<Kind::bf16>(params, ablation)
                                            : kernel_for_bf16<Kind::fp8>(params, ablation);
}

}  // namespace

int plan_warps(int panels, int k_tiles, int sms, int resident_warps) {
  // In a single wave, all blocks keep DRAM busy until the end. But under three warps per block
  // leave too few loads in flight. In that case, blocks are sized so that three fill an SM.
  const auto single_wave_warps = static_cast<int>(resident_warps / divide_up(panels, sms));
  const std::size_t iterations =
      divide_up(k_tiles, single_wave_warps >= 3 ? single_wave_warps : resident_warps / 3);
  return static_cast<int>(divide_up(k_tiles, iterations));
}

void launch_fused(const FusedParams& params, int sms, Ablation ablation, Stream stream) {
  const Weights& weights = params.weights;
  const Kernel kernel = kernel_for(params, ablation);
  const int blocks = weights.panels() * ceil_div(params.tokens, 8 * kernel.b_frags);
  const int warps = plan_warps(blocks, weights.k_tiles, sms, kernel.resident_warps);
  const std::size_t shared_bytes = sizeof(float4) * warp_vectors(kernel.b_frags) * warps;
  kernel.function<<<blocks, lanes * warps, shared_bytes, stream>>>(params);
  check_cuda(cudaGetLastError(), "launching the lossless kernel");
}

}  // namespace perclock::internal::lossless
