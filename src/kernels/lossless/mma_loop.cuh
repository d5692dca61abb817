#pragma once

// The fused decode and GEMM on mma.sync. A block takes a panel for up to 32 tokens, and its warps
// split K. Weights load straight into registers, and occupancy hides the latency. On an H200 that
// beat staging them in shared memory with cp.async or TMA, and prefetching them into L2.

#include "kernels/gemm/epilogue.cuh"
#include "kernels/lossless/coded_reader.cuh"
#include "kernels/ptx/mma.cuh"

namespace perclock::internal::lossless {

using FusedParams = GemmParams<Weights>;

inline constexpr int row_halves = lane_rows / 2;  // an MMA takes two of a lane's rows

// A warp's shared memory holds its lookup table, and later its partial accumulators.
__host__ __device__ constexpr int warp_vectors(int b_frags) { return b_frags * row_halves * lanes; }
static_assert(sizeof(float4) * warp_vectors(1) >= table_bytes);

/// Loads the columns of x that match a reader's weight fragments. Columns beyond K are zero.
/// A dependent launch must not read x through the read-only cache.
template <class Reader, int BFrags, bool Scalar, bool IsDependent = false>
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
      const auto* const vector = reinterpret_cast<const uint4*>(from);
      tile[i % 2][i / 2] =
          Scalar ? load_eight(from, columns_left_ - column, read_u16)
                 : cuda::std::bit_cast<Words<4>>(IsDependent ? *vector : __ldg(vector));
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

template <Kind Of, class Input, Ablation Ablated = Ablation::none>
using CodedReaderOf =
    CodedReader<type_of(Of), Of != Kind::bf16 && std::is_same_v<Input, __nv_bfloat16>, Ablated>;

/// Leaves each warp's accumulators in `partials`, as [warp][fragment][lane], and synchronizes the
/// block. `meanwhile` runs behind the first loads. No warp may lack a k-tile.
template <Kind Of, class Reader, class Tokens, class Input, int BFrags, bool LoadsEveryTile = true,
          class Meanwhile>
__device__ void multiply_panel(const FusedParams& params, int panel, int first_token, int warp,
                               float4* partials, const Meanwhile& meanwhile) {
  using Accumulators = array<AccFrag, std::size_t{row_halves} * BFrags>;
  constexpr int fragments = row_halves * BFrags;
  const int warps = static_cast<int>(blockDim.x / lanes);
  const unsigned first_partial = threadIdx.x / lanes * warp_vectors(BFrags);
  float4* const warp_partials = &partials[first_partial];

  Reader reader(params.weights, panel, warp, warps, warp_partials);
  Tokens tokens(params, first_token, warp, warps);
  auto tile = reader.load_first();
  auto x = tokens.load();
  meanwhile();
  reader.fill_table(tile);

  Accumulators acc{};
#pragma unroll 1
  for (int k_tile = warp;;) {
#pragma unroll
    for (int i = 0; i < BFrags && Reader::splits_steps; ++i) to_quads(x[0][i], x[1][i]);
    const auto add_tile = [&](Accumulators& sums) {
      reader.decode(tile, [&](int half, const WeightFrag& frag) {
        multiply<Input, BFrags>(sums, frag, x[half]);
      });
    };
    if constexpr (Of == Kind::fp8_block) {
      const float2 scales = __ldg(params.weights.block_scales_of(panel) + k_tile / block_tiles);
      Accumulators part{};
      add_tile(part);
#pragma unroll
      for (int i = 0; i < 4 * fragments; ++i)
        acc[i / 4][i % 4] =
            fmaf(part[i / 4][i % 4], i % 4 < 2 ? scales.x : scales.y, acc[i / 4][i % 4]);
    } else {
      add_tile(acc);
    }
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
}

}  // namespace perclock::internal::lossless
