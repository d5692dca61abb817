// The mma.sync kernel for small M, on sm_80 and newer. Weights load straight into registers, and
// occupancy hides the latency. A lane takes whole k-steps of two rows, so its 16 values of a token
// are contiguous. K is thus permuted within a tile, in the same way for both operands.

#include "base/cuda/runtime.hpp"
#include "kernels/gemm/epilogue.cuh"
#include "kernels/nvfp4/dequantize.cuh"
#include "kernels/nvfp4/sm80_mma.hpp"
#include "kernels/ptx/mma.cuh"

namespace perclock::internal {
namespace {

using namespace packed;
using cuda::std::array;

// The four lanes of a row pair cover four k-steps at a time, so a tile has two halves.
constexpr int half_steps = tile_steps / 2;

// A lane's operands for half a k-tile.
template <int Tiles, int BFrags>
struct HalfTile {
  array<PackedStep, Tiles> weights;
  array<Words<8>, BFrags> x;
};

// A lane's tile iterator. The main loop may run only once or twice, so every instruction counts.
template <int Tiles, int BFrags>
class Reader {
 public:
  __device__ Reader(const Nvfp4Params& params, int first_token, int first_row, int k_tile) {
    const auto row_pair = static_cast<int>(threadIdx.x % 32 / 4);
    const auto step = static_cast<int>(threadIdx.x % 4);
    const int column = k_tile * tile_columns + step * step_columns;
    columns_left_ = params.weights.columns - column;
    tile_ = params.weights.tile(first_row, k_tile);
    codes_ = codes_offset(row_pair, step);
    scales_ = scales_offset(row_pair, step);
#pragma unroll
    for (int b_frag = 0; b_frag < BFrags; ++b_frag) {
      // Out-of-bounds tokens are clamped, since their outputs are never stored.
      const int token = min(first_token + 8 * b_frag + row_pair, params.tokens - 1);
      x_[b_frag] = static_cast<const std::uint16_t*>(params.x) + token * params.x_stride + column;
    }
  }

  __device__ array<HalfTile<Tiles, BFrags>, 2> load() const {
    array<HalfTile<Tiles, BFrags>, 2> halves{};
#pragma unroll
    for (int i = 0; i < 2 * Tiles; ++i) {
      const std::byte* const tile = tile_ + std::ptrdiff_t{tile_bytes} * (i % Tiles);
      const int step = i / Tiles * half_steps;
      halves[i / Tiles].weights[i % Tiles] =
          load_step(tile + codes_ + codes_offset(0, step),
                    tile + scales_ + (scales_offset(0, step) - scales_offset(0, 0)));
    }
#pragma unroll
    for (int i = 0; i < 2 * BFrags; ++i) {
      const int column = i / BFrags * half_steps * step_columns;
      const auto* const from = reinterpret_cast<const uint4*>(x_[i % BFrags] + column);
      if (column < columns_left_)
        halves[i / BFrags].x[i % BFrags] =
            cuda::std::bit_cast<Words<8>>(array{__ldg(from), __ldg(from + 1)});
    }
    return halves;
  }

  __device__ void advance(int slabs) {
    tile_ += std::ptrdiff_t{slab_bytes} * slabs;
    columns_left_ -= slabs * tile_columns;
#pragma unroll
    for (auto& each : x_) each += std::ptrdiff_t{tile_columns} * slabs;
  }

  __device__ void prefetch() const { ptx::prefetch_l2(tile_, Tiles * tile_bytes); }

 private:
  const std::byte* tile_;
  int codes_;
  int scales_;
  int columns_left_;
  array<const std::uint16_t*, BFrags> x_;
};

template <class Input, int Tiles, int BFrags>
__device__ void multiply(array<AccFrag, std::size_t{Tiles} * BFrags>& acc,
                         const HalfTile<Tiles, BFrags>& half) {
  const int step = static_cast<int>(threadIdx.x % 4);
#pragma unroll
  for (int i = 0; i < 4 * Tiles; ++i) {
    const int quarter = i / Tiles;
    const PackedStep& packed_step = half.weights[i % Tiles];
    const Words<4> a =
        dequantize_fragment<Input>(packed_step.codes[quarter], packed_step.scales, step);
#pragma unroll
    for (int b_frag = 0; b_frag < BFrags; ++b_frag)
      ptx::mma<Input>(acc[i % Tiles * BFrags + b_frag], a,
                      {half.x[b_frag][quarter], half.x[b_frag][quarter + 4]});
  }
}

template <class Input, int Tiles, int BFrags>
__global__ __launch_bounds__(32 * MmaPlan::max_warps,
                             MmaPlan::resident_warps(8 * BFrags) /
                                 MmaPlan::max_warps) void mma_kernel(Nvfp4Params params) {
  constexpr int rows = Tiles * tile_rows;
  constexpr int fragments = Tiles * BFrags;
  static_assert(panel_rows % rows == 0, "a block's tiles are in one slab");
  static_assert(rows <= 32, "one warp loads the scales and biases");
  extern __shared__ float4 partials[];  // NOLINT(modernize-avoid-c-arrays): [warp][fragment][lane]
  __shared__ array<ScaleBias, rows> scale_bias;
  __shared__ array<float, rows> column_scales;

  const int lane = static_cast<int>(threadIdx.x % 32);
  const int warp = static_cast<int>(threadIdx.x / 32);
  const int warps = static_cast<int>(blockDim.x / 32);
  const int first_row = static_cast<int>(blockIdx.x) * rows;
  const int first_token = static_cast<int>(blockIdx.y) * 8 * BFrags;

  // The global scales are far from the block's weights in memory, and arrive later. At small M a
  // warp has too little work to hide that latency, so it waits for them only in the epilogue.
  constexpr bool defers_global_scales = BFrags == 1;
  const bool copies_scale =
      defers_global_scales && threadIdx.x < rows && params.column_scales != nullptr;
  if (copies_scale) {
    ptx::cp_async(&column_scales[lane],
                  params.column_scales + min(first_row + lane, params.weights.rows - 1));
  }

  array<AccFrag, fragments> acc{};
  Reader<Tiles, BFrags> reader(params, first_token, first_row, warp);
  for (int k_tile = warp; k_tile < params.weights.k_tiles(); k_tile += warps) {
    const auto halves = reader.load();
    reader.advance(warps);
    // Only two tiles by 8 tokens, at full occupancy, has enough loads in flight without this.
    if ((Tiles == 1 || BFrags > 1) && k_tile + warps < params.weights.k_tiles()) reader.prefetch();
    if (k_tile == 0 && lane < rows)
      scale_bias[lane] = load_scale_bias(params, first_row + lane, !defers_global_scales);
    multiply<Input>(acc, halves[0]);
    multiply<Input>(acc, halves[1]);
  }

#pragma unroll
  for (int i = 0; i < fragments; ++i)
    partials[(warp * fragments + i) * 32 + lane] = cuda::std::bit_cast<float4>(acc[i]);
  if (copies_scale) {
    ptx::cp_async_wait_all();
    scale_bias[lane].scale *= column_scales[lane];
  }
  __syncthreads();
  for (int i = warp; i < fragments; i += warps) {
    const int row = i / BFrags * tile_rows;
    TileWriter(params, first_token, first_row + row, &scale_bias[row])
        .write(i % BFrags, reduce_partials(&partials[i * 32 + lane], warps, fragments * 32));
  }
}

template <class Input>
auto kernel_for(const MmaPlan& plan) {
  if (plan.tokens == 8)
    return plan.rows == tile_rows ? mma_kernel<Input, 1, 1> : mma_kernel<Input, 2, 1>;
  return plan.tokens == 16 ? mma_kernel<Input, 2, 2> : mma_kernel<Input, 2, 4>;
}

}  // namespace

void launch_mma(const Nvfp4Params& params, const MmaPlan& plan, Stream stream) {
  const auto kernel =
      params.x_type == DType::f16 ? kernel_for<__half>(plan) : kernel_for<__nv_bfloat16>(plan);
  const dim3 blocks(divide_up(params.weights.rows, plan.rows),
                    divide_up(params.tokens, plan.tokens));
  const std::size_t shared_bytes = sizeof(float) * plan.warps * plan.tokens * plan.rows;
  kernel<<<blocks, 32 * plan.warps, shared_bytes, stream>>>(params);
  check_cuda(cudaGetLastError(), "launching the mma kernel");
}

}  // namespace perclock::internal
