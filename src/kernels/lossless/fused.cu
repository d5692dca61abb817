// The fused decode and GEMM on mma.sync. A block takes a panel for up to 32 tokens, and its warps
// split K.
// Weights load straight into registers, and occupancy hides the latency. On an H200 that beat
// staging them in shared memory with cp.async or TMA, and prefetching them into L2.

#include "base/cuda/runtime.hpp"
#include "formats/scale_grid.hpp"
#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/schedule.hpp"
#include "kernels/lossless/coded_reader.cuh"
#include "kernels/lossless/fused.hpp"
#include "kernels/lossless/plain_reader.cuh"
#include "kernels/ptx/mma.cuh"

namespace perclock::internal::lossless {
namespace {

using FusedParams = GemmParams<Weights>;

constexpr int row_halves = lane_rows / 2;  // an MMA takes two of a lane's rows

// A warp's shared memory holds its lookup table, and later its partial accumulators.
__host__ __device__ constexpr int warp_vectors(int b_frags) { return b_frags * row_halves * lanes; }
static_assert(sizeof(float4) * warp_vectors(1) >= table_bytes);

// Limited by registers. With more B fragments, more warps' accumulators would exceed 48 KiB.
__host__ __device__ constexpr int resident_warps(DType type, int b_frags, bool scalar_loads) {
  if (scalar_loads) return 16;
  if (b_frags > 1) return b_frags == 2 ? 20 : 11;
  return type == DType::bf16 ? 24 : 32;
}

/// Loads the columns of x that match a reader's weight fragments. Columns beyond K are zero.
template <class Reader, int BFrags, bool Scalar>
class TokenReader {
 public:
  using Tile = array<array<Words<4>, BFrags>, 2>;

  __device__ TokenReader(const FusedParams& params, int first_token, int k_tile, int stride)
      : stride_(stride * tile_columns), b_frag_stride_(8 * params.x_stride) {
    const int column = k_tile * tile_columns + Reader::column_of(0);
    const int token = first_token + lane_id() / 4;
    x_ = static_cast<const std::uint16_t*>(params.x) + token * params.x_stride + column;
    columns_left_ = token < params.tokens ? params.weights.columns - column : 0;
    tokens_left_ = params.tokens - token;
  }

  __device__ Tile load() {
    Tile tile{};
#pragma unroll
    for (int i = 0; i < 2 * BFrags; ++i) {
      const int column = Reader::column_of(i % 2) - Reader::column_of(0);
      const std::uint16_t* const from = x_ + i / 2 * b_frag_stride_ + column;
      if (column >= columns_left_ || (i >= 2 && i / 2 * 8 >= tokens_left_)) continue;
      tile[i % 2][i / 2] =
          Scalar ? load_eight(from, columns_left_ - column, read_u16)
                 : cuda::std::bit_cast<Words<4>>(__ldg(reinterpret_cast<const uint4*>(from)));
    }
    x_ += stride_;
    columns_left_ -= stride_;
    return tile;
  }

 private:
  int stride_;
  std::int64_t b_frag_stride_;
  const std::uint16_t* x_;
  int columns_left_;
  int tokens_left_;
};

// K is permuted within a tile, in the same way for both operands.
template <class Input, int BFrags>
__device__ void multiply(array<AccFrag, std::size_t{row_halves} * BFrags>& acc,
                         const WeightFrag& frag, const array<Words<4>, BFrags>& x) {
#pragma unroll
  for (int i = 0; i < 2 * row_halves; ++i) {
    const int word = i / row_halves * 2;
    const int row = i % row_halves * 2;
    Words<4> a{frag[row][word], frag[row + 1][word], frag[row][word + 1], frag[row + 1][word + 1]};
    if constexpr (std::is_same_v<Input, __half>) {
#pragma unroll
      for (std::uint32_t& pair : a) pair = as_f16_pair(pair);
    }
#pragma unroll
    for (int b_frag = 0; b_frag < BFrags; ++b_frag)
      ptx::mma<Input>(acc[i % row_halves * BFrags + b_frag], a,
                      {x[b_frag][word], x[b_frag][word + 1]});
  }
}

template <DType Type, class Reader, class Input, int BFrags, bool Scalar, bool LoadsEveryTile>
__global__ __launch_bounds__(lanes* resident_warps(Type, BFrags, Scalar),
                             1) void lossless_kernel(const __grid_constant__ FusedParams params) {
  constexpr int fragments = row_halves * BFrags;
  extern __shared__ float4 partials[];  // NOLINT(modernize-avoid-c-arrays): [warp][fragment][lane]
  __shared__ array<ScaleBias, tile_rows> scale_bias;

  const int warp = warp_id();
  const int warps = static_cast<int>(blockDim.x / lanes);
  // Blocks that share weights run together, so that only one finds them in DRAM.
  const int token_tiles = BFrags > 2 ? ceil_div(params.tokens, 8 * BFrags) : 1;
  const int panel = static_cast<int>(blockIdx.x) / token_tiles;
  const int first_token = static_cast<int>(blockIdx.x) % token_tiles * 8 * BFrags;
  const unsigned first_partial = threadIdx.x / lanes * warp_vectors(BFrags);
  float4* const warp_partials = &partials[first_partial];

  Reader reader(params.weights, panel, warp, warps, warp_partials);
  TokenReader<Reader, BFrags, Scalar> tokens(params, first_token, warp, warps);
  auto tile = reader.load_first();
  auto x = tokens.load();
  if (warp == 0) scale_bias[lane_id()] = load_scale_bias(params, panel * tile_rows + lane_id());
  reader.fill_table(tile);

  array<AccFrag, fragments> acc{};
#pragma unroll 1
  for (int k_tile = warp;;) {
#pragma unroll
    for (int i = 0; i < BFrags && Reader::splits_steps; ++i) to_quads(x[0][i], x[1][i]);
    reader.decode(tile, [&](int half, const WeightFrag& frag) {
      multiply<Input, BFrags>(acc, frag, x[half]);
    });
    k_tile += warps;
    if (k_tile >= params.weights.k_tiles) break;
    if constexpr (LoadsEveryTile) {
      tile = reader.load_next();
    } else {
      Reader::perturb(tile);
    }
    x = tokens.load();
  }

  __syncwarp();
#pragma unroll
  for (int i = 0; i < fragments; ++i) {
    const float even = reader.factor(i / BFrags * 2);
    const float odd = reader.factor(i / BFrags * 2 + 1);
    warp_partials[i * lanes + lane_id()] = {acc[i][0] * even, acc[i][1] * even, acc[i][2] * odd,
                                            acc[i][3] * odd};
  }
  __syncthreads();
  for (int i = warp; i < fragments; i += warps) {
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

template <DType Type, class Input, bool Coded, int BFrags, bool Scalar = false,
          Ablation Ablated = Ablation::none>
Kernel kernel() {
  constexpr bool defers_shift = Type == DType::e4m3 && std::is_same_v<Input, __nv_bfloat16>;
  using Reader = std::conditional_t<Coded, CodedReader<Type, defers_shift, Ablated>,
                                    PlainReader<Type, Scalar>>;
  return {lossless_kernel<Type, Reader, Input, BFrags, Scalar, Ablated != Ablation::loads>, BFrags,
          resident_warps(Type, BFrags, Scalar)};
}

bool scalar_loads(const FusedParams& params) {
  return params.weights.scalar_loads() || params.weights.columns % 8 != 0 ||
         params.x_stride % 8 != 0;
}

template <DType Type, class Input, bool Coded>
Kernel sized_kernel(const FusedParams& params) {
  if (scalar_loads(params)) return kernel<Type, Input, Coded, 2, true>();
  if constexpr (Coded) {
    if (params.tokens > few_tokens) return kernel<Type, Input, Coded, 4>();
  }
  return params.tokens > 8 ? kernel<Type, Input, Coded, 2>() : kernel<Type, Input, Coded, 1>();
}

template <DType Type, class Input>
Kernel unablated_kernel(const FusedParams& params) {
  return params.weights.is_coded() ? sized_kernel<Type, Input, true>(params)
                                   : sized_kernel<Type, Input, false>(params);
}

template <DType Type>
Kernel kernel_for_bf16(const FusedParams& params, Ablation ablation) {
  using Input = __nv_bfloat16;
  switch (ablation) {
    case Ablation::loads: return kernel<Type, Input, true, 1, false, Ablation::loads>();
    case Ablation::exceptions: return kernel<Type, Input, true, 1, false, Ablation::exceptions>();
    case Ablation::conflicts: return kernel<Type, Input, true, 1, false, Ablation::conflicts>();
    case Ablation::decoding: return kernel<Type, Input, true, 1, false, Ablation::decoding>();
    case Ablation::none: break;
  }
  return unablated_kernel<Type, Input>(params);
}

Kernel kernel_for(const FusedParams& params, Ablation ablation) {
  if (params.x_type == DType::f16) return unablated_kernel<DType::e4m3, __half>(params);
  return params.weights.type == DType::bf16 ? kernel_for_bf16<DType::bf16>(params, ablation)
                                            : kernel_for_bf16<DType::e4m3>(params, ablation);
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
