#include "base/cuda/runtime.hpp"
#include "base/parallel.hpp"
#include "formats/nvfp4.hpp"
#include "kernels/gemm/epilogue.cuh"
#include "kernels/nvfp4/dequantize.cuh"
#include "kernels/nvfp4/repack.hpp"

namespace perclock::internal {
namespace {

using namespace packed;

struct Nvfp4Block {
  std::uint64_t codes = 0;
  std::uint8_t scale = 0;
};

__host__ __device__ Nvfp4Block read_block(const nvfp4::Quantized& input, const ScaleGrid& grid,
                                          std::size_t row, std::size_t column) {
  if (row >= grid.rows || column >= grid.columns) return {};
  return {reinterpret_cast<const std::uint64_t*>(input.codes)[row * grid.columns + column],
          input.scales[grid.offset(row, column)]};
}

__host__ __device__ std::uint64_t codes_under_unsigned_scale(const Nvfp4Block& block) {
  if ((block.scale & 0x7FU) == 0) return 0;
  return (block.scale & 0x80U) != 0 ? block.codes ^ 0x8888888888888888 : block.codes;
}

struct TileCoord {
  int row;
  int k_tile;
};

// A thread block takes one slab, and its threads take the tiles in order.
__host__ __device__ TileCoord coord_of(const Weights& weights, int slab, int tile) {
  return {slab / weights.k_tiles() * panel_rows + tile * tile_rows, slab % weights.k_tiles()};
}

// Packs one word of a tile's scales, and the codes that they apply to.
struct PackLane {
  nvfp4::Quantized input;
  ScaleGrid grid;
  Weights weights;
  float* row_scales;

  __host__ __device__ void operator()(const TileCoord& coord, int lane) const {
    std::byte* const tile = weights.tile(coord.row, coord.k_tile);
    std::uint32_t scales = 0;
    for (int step = lane % 4 * 2; step < lane % 4 * 2 + 2; ++step) {
      Words<4> words{};
      for (int odd = 0; odd < 2; ++odd) {
        const int row = coord.row + lane / 4 * 2 + odd;
        const Nvfp4Block block = read_block(input, grid, row, coord.k_tile * tile_steps + step);
        const std::uint64_t codes = codes_under_unsigned_scale(block);
        for (int byte = 0; byte < 8; ++byte)
          words[byte % 4] |= pack_pair(codes >> (8 * byte) & 0xFFU, byte / 4 * 2 + odd);
        scales |= pack_scale(block.scale, step, odd == 1);
        if (coord.k_tile == 0 && step == 0 && row < weights.rows)
          row_scales[row] = input.global_scale[input.global_scale_per_row ? row : 0];
      }
      *reinterpret_cast<uint4*>(tile + codes_offset(lane / 4, step)) = {words[0], words[1],
                                                                        words[2], words[3]};
    }
    *reinterpret_cast<std::uint32_t*>(tile + scales_offset(lane / 4, lane % 4 * 2)) = scales;
  }
};

// Its inverse.
struct UnpackLane {
  Weights weights;
  const float* row_scales;
  nvfp4::Quantized out;

  __host__ __device__ void operator()(const TileCoord& coord, int lane) const {
    const std::byte* const tile = weights.tile(coord.row, coord.k_tile);
    const std::uint32_t scales =
        *reinterpret_cast<const std::uint32_t*>(tile + scales_offset(lane / 4, lane % 4 * 2));
    const int columns = weights.columns / step_columns;
    for (int step = lane % 4 * 2; step < lane % 4 * 2 + 2; ++step) {
      const auto words = cuda::std::bit_cast<Words<4>>(
          *reinterpret_cast<const uint4*>(tile + codes_offset(lane / 4, step)));
      for (int odd = 0; odd < 2; ++odd) {
        const int row = coord.row + lane / 4 * 2 + odd;
        const int column = coord.k_tile * tile_steps + step;
        if (row >= weights.rows || column >= columns) continue;
        std::uint64_t codes = 0;
        for (int byte = 0; byte < 8; ++byte)
          codes |= std::uint64_t{unpack_pair(words[byte % 4], byte / 4 * 2 + odd)} << (8 * byte);
        const std::size_t block = static_cast<std::size_t>(row) * columns + column;
        reinterpret_cast<std::uint64_t*>(out.codes)[block] = codes;
        out.scales[block] = unpack_scale(scales, step, odd == 1);
        if (column == 0 && (row == 0 || out.global_scale_per_row))
          out.global_scale[row] = row_scales[row];
      }
    }
  }
};

template <class Lane>
__global__ void repack_kernel(Lane each) {
  const auto thread = static_cast<int>(threadIdx.x);
  each(coord_of(each.weights, static_cast<int>(blockIdx.x), thread / 32), thread % 32);
}

unsigned slabs_of(const Weights& weights) { return weights.bytes() / slab_bytes; }

template <class Lane>
void repack(const Lane& each, std::optional<Stream> stream) {
  if (stream) {
    repack_kernel<<<slabs_of(each.weights), slab_tiles * 32, 0, *stream>>>(each);
    check_cuda(cudaGetLastError(), "repacking weights");
    return;
  }
  in_parallel(slabs_of(each.weights), each.weights.bytes(), [&](std::size_t slab) {
    for (int thread = 0; thread < slab_tiles * 32; ++thread)
      each(coord_of(each.weights, static_cast<int>(slab), thread / 32), thread % 32);
  });
}

// A thread writes half a k-step of two rows, so that a warp's stores are coalesced. Each word is
// thus dequantized twice, which the stores hide.
constexpr int threads_per_tile = 8 * tile_steps * 2;

template <class Output>
__global__ __launch_bounds__(slab_tiles* threads_per_tile) void dequantize_weights_kernel(
    Weights input, Output* out) {
  const TileCoord coord = coord_of(input, static_cast<int>(blockIdx.x),
                                   static_cast<int>(threadIdx.x) / threads_per_tile);
  const bool is_second_half = threadIdx.x % 2 == 1;
  const int step = static_cast<int>(threadIdx.x / 2 % tile_steps);
  const int row_pair = static_cast<int>(threadIdx.x / (2 * tile_steps) % 8);
  const int column = coord.k_tile * tile_columns + step * step_columns + (is_second_half ? 8 : 0);
  if (column >= input.columns) return;

  const std::byte* const tile = input.tile(coord.row, coord.k_tile);
  const auto [codes, scales] =
      load_step(tile + codes_offset(row_pair, step), tile + scales_offset(row_pair, step));
  cuda::std::array<Words<4>, 2> rows{};
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter) {
    const Words<4> fragment = dequantize_fragment<Output>(codes[quarter], scales, step);
    rows[0][quarter] = is_second_half ? fragment[2] : fragment[0];
    rows[1][quarter] = is_second_half ? fragment[3] : fragment[1];
  }
#pragma unroll
  for (int odd = 0; odd < 2; ++odd) {
    const std::int64_t row = coord.row + 2 * row_pair + odd;
    if (row < input.rows) {
      *reinterpret_cast<uint4*>(out + row * input.columns + column) =
          cuda::std::bit_cast<uint4>(rows[odd]);
    }
  }
}

constexpr unsigned threads = 256;

// A thread takes half an NVFP4 block.
__global__ __launch_bounds__(threads) void dequantize_activations_kernel(nvfp4::Quantized input,
                                                                         ScaleGrid grid, DType type,
                                                                         uint4* out) {
  const std::size_t half = std::size_t{blockIdx.x} * threads + threadIdx.x;
  if (half / 2 >= grid.blocks()) return;
  const auto block = static_cast<std::uint32_t>(half / 2);
  const auto columns = static_cast<std::uint32_t>(grid.columns);
  const float scale = decode_e4m3(input.scales[grid.offset(block / columns, block % columns)]);
  const std::uint32_t codes = reinterpret_cast<const std::uint32_t*>(input.codes)[half];
  const auto pair = [&](unsigned i) {
    return round_pair(decode_e2m1(codes >> 8 * i) * scale,
                      decode_e2m1(codes >> (8 * i + 4)) * scale, type);
  };
  out[half] = {pair(0), pair(1), pair(2), pair(3)};
}

// A thread takes one scale, in the padding too.
__global__ void native_kernel(nvfp4::Quantized input, ScaleGrid grid, nvfp4::Quantized out) {
  const ScaleGrid tiled{grid.rows, grid.columns, ScaleLayout::tiles_128x4};
  const std::size_t index = std::size_t{blockIdx.x} * threads + threadIdx.x;
  if (index >= tiled.bytes()) return;
  const std::size_t row = index / tiled.padded_columns();
  const std::size_t column = index % tiled.padded_columns();
  const Nvfp4Block block = read_block(input, grid, row, column);
  out.scales[tiled.offset(row, column)] = block.scale & 0x7FU;
  if (row < grid.rows && column < grid.columns)
    reinterpret_cast<std::uint64_t*>(out.codes)[row * grid.columns + column] =
        codes_under_unsigned_scale(block);
}

}  // namespace

void pack_tiles(const nvfp4::Quantized& input, const Weights& out, float* row_scales,
                std::optional<Stream> stream) {
  const ScaleGrid grid = nvfp4_grid(input.rows, input.columns, input.scale_layout);
  repack(PackLane{input, grid, out, row_scales}, stream);
}

void unpack_tiles(const Weights& input, const float* row_scales, const nvfp4::Quantized& out,
                  std::optional<Stream> stream) {
  repack(UnpackLane{input, row_scales, out}, stream);
}

void launch_dequantize_weights(const Weights& input, DType type, void* out, Stream stream) {
  constexpr unsigned size = slab_tiles * threads_per_tile;
  if (type == DType::f16) {
    dequantize_weights_kernel<<<slabs_of(input), size, 0, stream>>>(input,
                                                                    static_cast<__half*>(out));
  } else {
    dequantize_weights_kernel<<<slabs_of(input), size, 0, stream>>>(
        input, static_cast<__nv_bfloat16*>(out));
  }
  check_cuda(cudaGetLastError(), "dequantizing weights");
}

void launch_dequantize_activations(const nvfp4::Quantized& input, DType type, void* out,
                                   Stream stream) {
  const ScaleGrid grid = nvfp4_grid(input.rows, input.columns, input.scale_layout);
  dequantize_activations_kernel<<<divide_up(2 * grid.blocks(), threads), threads, 0, stream>>>(
      input, grid, type, static_cast<uint4*>(out));
  check_cuda(cudaGetLastError(), "dequantizing activations");
}

// The scales come first, since their size keeps the codes aligned.
nvfp4::Quantized native_view(std::int64_t rows, std::int64_t columns, void* memory) {
  auto* const scales = static_cast<std::uint8_t*>(memory);
  const std::size_t scale_bytes = nvfp4_grid(rows, columns, ScaleLayout::tiles_128x4).bytes();
  return {rows, columns, scales + scale_bytes, scales, nullptr, ScaleLayout::tiles_128x4};
}

nvfp4::Quantized launch_make_native(const nvfp4::Quantized& input, void* out, Stream stream) {
  const nvfp4::Quantized native = native_view(input.rows, input.columns, out);
  native_kernel<<<divide_up(native.codes - native.scales, threads), threads, 0, stream>>>(
      input, nvfp4_grid(input.rows, input.columns, input.scale_layout), native);
  check_cuda(cudaGetLastError(), "swizzling scales");
  return native;
}

std::size_t native_bytes(std::int64_t rows, std::int64_t columns) {
  return nvfp4_grid(rows, columns, ScaleLayout::tiles_128x4).bytes() + rows * columns / 2;
}

}  // namespace perclock::internal
