#pragma once

// The mma.sync kernel for small M, on sm_80 and newer. Weights load straight into registers, and
// occupancy hides the latency. A lane takes whole k-steps of two rows, so its 16 values of a token
// are contiguous. K is thus permuted within a tile, in the same way for both operands.

#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/sm80_mma.hpp"
#include "kernels/ptx/grid.cuh"
#include "kernels/ptx/mma.cuh"

namespace perclock::internal::mma_loop {

using namespace packed;
using cuda::std::array;
using ptx::Words;

// A lane's operands for half a k-tile. The four lanes of a row pair take a k-step each.
template <class Format, int Tiles, int BFrags>
struct HalfTile {
  array<typename Format::Step, Tiles> weights;
  array<Words<8>, BFrags> x;
};

// A lane's tile iterator. The main loop may run only once or twice, so every instruction counts.
template <class Format, int Tiles, int BFrags>
class Reader {
 public:
  __device__ Reader(const TileParams& params, int first_token, int first_row, int k_tile)
      : steps_(static_cast<int>(threadIdx.x % 32 / 4), static_cast<int>(threadIdx.x % 4)) {
    const auto row_pair = static_cast<int>(threadIdx.x % 32 / 4);
    const auto step = static_cast<int>(threadIdx.x % 4);
    const int column = k_tile * tile_columns + step * step_columns;
    columns_left_ = params.weights.columns - column;
    tile_ = params.weights.tile(first_row, k_tile);
#pragma unroll
    for (int b_frag = 0; b_frag < BFrags; ++b_frag) {
      // Out-of-bounds tokens are clamped, since their outputs are never stored.
      const int token = min(first_token + 8 * b_frag + row_pair, params.tokens - 1);
      x_[b_frag] = static_cast<const std::uint16_t*>(params.x) + token * params.x_stride + column;
    }
  }

  __device__ array<HalfTile<Format, Tiles, BFrags>, 2> load() const {
    array<HalfTile<Format, Tiles, BFrags>, 2> halves{};
#pragma unroll
    for (int i = 0; i < 2 * Tiles; ++i) {
      const std::byte* const tile = tile_ + std::ptrdiff_t{Format::tile_bytes} * (i % Tiles);
      halves[i / Tiles].weights[i % Tiles] = steps_.load(tile, i / Tiles);
    }
#pragma unroll
    for (int i = 0; i < 2 * BFrags; ++i) {
      const int column = i / BFrags * half_steps * step_columns;
      const auto* const from = reinterpret_cast<const uint4*>(x_[i % BFrags] + column);
      if (column < columns_left_)
        halves[i / BFrags].x[i % BFrags] = cuda::std::bit_cast<Words<8>>(array{from[0], from[1]});
    }
    return halves;
  }

  __device__ void advance(int slabs) {
    tile_ += std::ptrdiff_t{Format::tile_bytes} * slab_tiles * slabs;
    columns_left_ -= slabs * tile_columns;
#pragma unroll
    for (auto& each : x_) each += std::ptrdiff_t{tile_columns} * slabs;
  }

  __device__ void prefetch() const { ptx::prefetch_l2(tile_, Tiles * Format::tile_bytes); }

 private:
  const std::byte* tile_;
  Format::StepReader steps_;
  int columns_left_;
  array<const std::uint16_t*, BFrags> x_;
};

// B must be two adjacent registers of x, or each MMA would need two moves. So an MMA takes half of
// two A fragments, which the decoding can put in any registers.
template <class Input, class Format, int Tiles, int BFrags>
__device__ void multiply(array<AccFrag, std::size_t{Tiles} * BFrags>& acc,
                         const HalfTile<Format, Tiles, BFrags>& half) {
  const int step = static_cast<int>(threadIdx.x % 4);
#pragma unroll
  for (int i = 0; i < 2 * Tiles; ++i) {
    const int tile = i % Tiles;
    const int quarter = i / Tiles * 2;
    const Words<4> first = half.weights[tile].template fragment<Input>(quarter, step);
    const Words<4> second = half.weights[tile].template fragment<Input>(quarter + 1, step);
#pragma unroll
    for (int word = 0; word < 4; word += 2) {
      const Words<4> a{first[word], first[word + 1], second[word], second[word + 1]};
#pragma unroll
      for (int b_frag = 0; b_frag < BFrags; ++b_frag) {
        const Words<8>& x = half.x[b_frag];
        ptx::mma<Input>(acc[tile * BFrags + b_frag], a,
                        {x[quarter + 2 * word], x[quarter + 2 * word + 1]});
      }
    }
  }
}

// Two tiles by 8 tokens, at full occupancy, has enough loads in flight without a prefetch.
template <int Tiles, int BFrags>
constexpr bool prefetches = Tiles == 1 || BFrags > 1;

struct Nothing {
  __device__ void operator()(int /*k_tile*/) const {}
};

// A warp takes every `stride`th k-tile, from the reader's on. `meanwhile` runs behind its loads.
template <class Input, class Format, int Tiles, int BFrags, class Meanwhile = Nothing>
__device__ void mainloop(array<AccFrag, std::size_t{Tiles} * BFrags>& acc,
                         Reader<Format, Tiles, BFrags>& reader, int k_tile, int stride, int k_tiles,
                         const Meanwhile& meanwhile = {}) {
  for (; k_tile < k_tiles; k_tile += stride) {
    const auto halves = reader.load();
    reader.advance(stride);
    if (prefetches<Tiles, BFrags> && k_tile + stride < k_tiles) reader.prefetch();
    meanwhile(k_tile);
    multiply<Input>(acc, halves[0]);
    multiply<Input>(acc, halves[1]);
  }
}

template <class Format, class Input, int Tiles, int BFrags>
__global__ __launch_bounds__(32 * MmaPlan::max_warps(8 * BFrags),
                             MmaPlan::resident_warps(8 * BFrags) /
                                 MmaPlan::max_warps(8 *
                                                    BFrags)) void mma_kernel(TileParams params) {
  constexpr int rows = Tiles * tile_rows;
  constexpr int fragments = Tiles * BFrags;
  static_assert(panel_rows % rows == 0, "a block's tiles are in one slab");
  static_assert(rows <= 32, "one warp loads the scales and biases");
  extern __shared__ float4 partials[];  // NOLINT(modernize-avoid-c-arrays): [warp][fragment][lane]
  __shared__ array<ScaleBias, rows> scale_bias;
  __shared__ array<float, rows> column_scales;

  params.weights.tile_bytes = Format::tile_bytes;
  const int lane = static_cast<int>(threadIdx.x % 32);
  const int warp = static_cast<int>(threadIdx.x / 32);
  const int warps = static_cast<int>(blockDim.x / 32);
  const int first_row = static_cast<int>(blockIdx.x) * rows;
  const int first_token = static_cast<int>(blockIdx.y) * 8 * BFrags;

  Reader<Format, Tiles, BFrags> reader(params, first_token, first_row, warp);
  if (prefetches<Tiles, BFrags> && warp < params.weights.k_tiles()) reader.prefetch();
  ptx::wait_for_previous_grid();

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
  mainloop<Input>(acc, reader, warp, warps, params.weights.k_tiles(), [&](int k_tile) {
    if (k_tile == 0 && lane < rows)
      scale_bias[lane] = load_scale_bias(params, first_row + lane, !defers_global_scales);
  });

  ptx::launch_next_grid();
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

template <class Format, class Input>
auto kernel_of(const MmaPlan& plan) {
  if (plan.tokens == 8)
    return plan.rows == tile_rows ? mma_kernel<Format, Input, 1, 1>
                                  : mma_kernel<Format, Input, 2, 1>;
  return plan.tokens == 16 ? mma_kernel<Format, Input, 2, 2> : mma_kernel<Format, Input, 2, 4>;
}

template <class Format>
const void* kernel_for(DType x_type, const MmaPlan& plan) {
  return reinterpret_cast<const void*>(x_type == DType::f16
                                           ? kernel_of<Format, __half>(plan)
                                           : kernel_of<Format, __nv_bfloat16>(plan));
}

}  // namespace perclock::internal::mma_loop
