#include <algorithm>

#include "base/cuda/runtime.hpp"
#include "formats/scale_grid.hpp"
#include "kernels/lossless/coded_reader.cuh"
#include "kernels/lossless/plain_reader.cuh"
#include "kernels/lossless/unpack.hpp"

namespace perclock::internal::lossless {
namespace {

constexpr int block_warps = 8;

// Stores the first `count` of eight weights. With `is_aligned`, that is all or none.
__device__ void write(Words<4> pairs, DType type, std::int64_t index, int count, bool is_aligned,
                      void* out) {
  if (type == DType::f16) {
#pragma unroll
    for (std::uint32_t& pair : pairs) pair = as_f16_pair(pair);
  }
  auto* const halves = static_cast<std::uint16_t*>(out) + index;
  if (is_aligned && type != DType::e4m3) {
    if (count > 0) *reinterpret_cast<uint4*>(halves) = cuda::std::bit_cast<uint4>(pairs);
    return;
  }
#pragma unroll 1
  for (int i = 0; i < min(count, 8); ++i) {
    if (type == DType::e4m3) {
      static_cast<std::uint8_t*>(out)[index + i] = narrow_to_e4m3(pairs[0] & 0xFFFFU);
    } else {
      halves[i] = pairs[0];
    }
    pairs = {__funnelshift_r(pairs[0], pairs[1], 16), __funnelshift_r(pairs[1], pairs[2], 16),
             __funnelshift_r(pairs[2], pairs[3], 16), pairs[3] >> 16U};
  }
}

// A lane has 32 adjacent bytes. It trades half with its neighbour, so that each store of the two
// fills a whole sector.
__device__ void trade_halves(Words<4>& first, Words<4>& second, array<int, 2>& columns) {
  const bool is_odd = lane_id() % 2 == 1;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const std::uint32_t received = __shfl_xor_sync(~0U, is_odd ? first[i] : second[i], 1);
    first[i] = is_odd ? received : first[i];
    second[i] = is_odd ? second[i] : received;
  }
  columns = is_odd ? array{columns[0] - 8, columns[1]} : array{columns[0], columns[1] + 8};
}

template <class Reader>
__global__ __launch_bounds__(lanes* block_warps) void unpack_kernel(
    const __grid_constant__ Weights weights, DType type, void* out) {
  __shared__ array<array<uint2, table_words>, block_warps> tables;
  const int panel = static_cast<int>(blockIdx.x);
  const int first = static_cast<int>(blockIdx.y) * block_warps + warp_id();
  const int stride = static_cast<int>(gridDim.y) * block_warps;
  if (first >= weights.k_tiles) return;

  Reader reader(weights, panel, first, stride, &tables[threadIdx.x / lanes]);
  auto tile = reader.load_first();
  reader.fill_table(tile);
#pragma unroll 1
  for (int k_tile = first; k_tile < weights.k_tiles; k_tile += stride) {
    if (k_tile != first) tile = reader.load_next();
    array<WeightFrag, 2> halves;
    reader.decode(tile, [&](int half, const WeightFrag& frag) { halves[half] = frag; });
#pragma unroll
    for (int lane_row = 0; lane_row < lane_rows; ++lane_row) {
      const int row = panel * tile_rows + row_of(lane_id(), lane_row);
      array columns{Reader::column_of(0), Reader::column_of(1)};
      if constexpr (Reader::splits_steps) {
        from_quads(halves[0][lane_row], halves[1][lane_row]);
        trade_halves(halves[0][lane_row], halves[1][lane_row], columns);
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int column = k_tile * tile_columns + columns[half];
        write(halves[half][lane_row], type, std::int64_t{row} * weights.columns + column,
              row < weights.rows ? weights.columns - column : 0, weights.columns % 8 == 0, out);
      }
    }
  }
}

auto kernel_for(const Weights& weights) {
  if (weights.type == DType::bf16) return unpack_kernel<CodedReader<DType::bf16, false>>;
  if (weights.is_coded()) return unpack_kernel<CodedReader<DType::e4m3, false>>;
  return weights.scalar_loads() ? unpack_kernel<PlainReader<DType::e4m3, true>>
                                : unpack_kernel<PlainReader<DType::e4m3, false>>;
}

}  // namespace

void launch_unpack(const Weights& weights, DType type, void* out, Stream stream) {
  if (!weights.is_coded() && type == weights.type) {
    const std::size_t bytes =
        Layout{type, weights.rows, weights.columns}.row_bytes() * weights.rows;
    check_cuda(cudaMemcpyAsync(out, weights.data, bytes, cudaMemcpyDefault, stream),
               "unpacking weights");
    return;
  }
  constexpr int tiles_per_warp = 4;  // amortizes filling the lookup table
  const dim3 blocks(divide_up(weights.rows, tile_rows),
                    divide_up(weights.k_tiles, std::size_t{block_warps} * tiles_per_warp));
  kernel_for(weights)<<<blocks, lanes * block_warps, 0, stream>>>(weights, type, out);
  check_cuda(cudaGetLastError(), "unpacking weights");
}

}  // namespace perclock::internal::lossless
