#include "base/cuda/runtime.hpp"
#include "formats/nvfp4.hpp"
#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/repack.cuh"
#include "kernels/gemm/sm80_mma.cuh"
#include "kernels/nvfp4/format.cuh"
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

struct Source {
  nvfp4::Quantized input;
  ScaleGrid grid;
  float* row_scales;

  __host__ __device__ Nvfp4::Block operator()(Row place, int column) const {
    const int row = place.in_matrix;
    if (column == 0 && row < input.rows)
      row_scales[place.in_tiles] = input.global_scale[input.global_scale_per_row ? row : 0];
    const Nvfp4Block block = read_block(input, grid, row, column);
    return {{codes_under_unsigned_scale(block)}, Nvfp4::from_e4m3(block.scale)};
  }
};

struct Sink {
  const float* row_scales;
  nvfp4::Quantized out;

  __host__ __device__ void operator()(Row place, int column, const Nvfp4::Block& block) const {
    const int row = place.in_matrix;
    const std::int64_t index = row * (out.columns / nvfp4_block) + column;
    reinterpret_cast<std::uint64_t*>(out.codes)[index] = block.codes[0];
    out.scales[index] = Nvfp4::to_e4m3(block.scale);
    if (column == 0 && (row == 0 || out.global_scale_per_row))
      out.global_scale[row] = row_scales[place.in_tiles];
  }
};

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

const TileFormat& nvfp4_format() {
  static constexpr TileFormat format{Nvfp4::tile_bytes, Nvfp4::dequant_divisor,
                                     mma_loop::kernel_for<Nvfp4>, nvfp4_wgmma_kernel,
                                     launch_dequantize<Nvfp4>};
  return format;
}

void pack_tiles(const nvfp4::Quantized& input, const Weights& out, float* row_scales,
                std::optional<Stream> stream, RowOrder order) {
  const ScaleGrid grid = nvfp4_grid(input.rows, input.columns, input.scale_layout);
  pack_blocks<Nvfp4>(Source{input, grid, row_scales}, out, order, stream);
}

void unpack_tiles(const Weights& input, const float* row_scales, const nvfp4::Quantized& out,
                  std::optional<Stream> stream, RowOrder order) {
  unpack_blocks<Nvfp4>(input, Sink{row_scales, out}, order, stream);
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
