#include <algorithm>

#include "formats/mxfp4.hpp"
#include "kernels/gemm/fma.cuh"
#include "kernels/gemm/repack.cuh"
#include "kernels/gemm/sm80_mma.cuh"
#include "kernels/mxfp4/format.cuh"
#include "kernels/mxfp4/repack.hpp"

namespace perclock::internal {
namespace {

using namespace packed;

// How far a row's scales may lie apart. Its least weight is then 2⁻¹²⁶ in BF16, or 2⁻²⁴ in FP16.
constexpr int widest_in_bf16 = 126;
constexpr int widest_in_f16 = 24;

// With its E8M0 scale.
__host__ __device__ Mxfp4::Block read_block(const mxfp4::Quantized& input, std::int64_t row,
                                            std::int64_t column) {
  const std::int64_t index = row * (input.columns / mx_block) + column;
  const auto* const codes = reinterpret_cast<const std::uint64_t*>(input.codes) + 2 * index;
  return {{codes[0], codes[1]}, input.scales[index]};
}

__host__ __device__ bool is_zero(const Mxfp4::Block& block) {
  return ((block.codes[0] | block.codes[1]) & 0x7777777777777777U) == 0;
}

// Of the scales that matter: those of blocks with a number that is not zero.
struct ScaleRange {
  int least = e8m0_nan;
  int top = 2;  // so that a row's scale is normal

  __host__ __device__ void add(const ScaleRange& other) {
    least = other.least < least ? other.least : least;
    top = other.top > top ? other.top : top;
  }
};

__host__ __device__ ScaleRange range_of(const mxfp4::Quantized& input, std::int64_t row) {
  ScaleRange range;
  for (std::int64_t column = 0; column < input.columns / mx_block; ++column) {
    const Mxfp4::Block block = read_block(input, row, column);
    if (block.scale != e8m0_nan && !is_zero(block)) range.add({block.scale, block.scale});
  }
  return range;
}

__global__ void ranges_kernel(mxfp4::Quantized input, ScaleRange* ranges) {
  const std::int64_t row = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (row < input.rows) ranges[row] = range_of(input, row);
}

std::vector<ScaleRange> ranges_of(const mxfp4::Quantized& input, std::optional<Stream> stream) {
  std::vector<ScaleRange> ranges(input.rows);
  if (!stream) {
    in_parallel(ranges.size(), input.rows * input.columns / 2, [&](std::size_t row) {
      ranges[row] = range_of(input, static_cast<std::int64_t>(row));
    });
    return ranges;
  }
  const std::size_t bytes = ranges.size() * sizeof(ScaleRange);
  const DeviceMemory there = allocate_on_device(bytes);
  ranges_kernel<<<divide_up(input.rows, 32), 32, 0, *stream>>>(
      input, static_cast<ScaleRange*>(there.get()));
  check_cuda(cudaGetLastError(), "preparing weights");
  check_cuda(cudaMemcpyAsync(ranges.data(), there.get(), bytes, cudaMemcpyDefault, *stream),
             "preparing weights");
  check_cuda(cudaStreamSynchronize(*stream), "preparing weights");
  return ranges;
}

struct Source {
  mxfp4::Quantized input;
  const float* row_scales;

  __host__ __device__ Mxfp4::Block operator()(Row place, int column) const {
    const int row = place.in_matrix;
    if (row >= input.rows || column >= input.columns / mx_block) return {{}, Mxfp4::largest};
    Mxfp4::Block block = read_block(input, row, column);
    if (block.scale == e8m0_nan) return {{}, Mxfp4::not_a_number};
    block.scale =
        is_zero(block) ? Mxfp4::largest : block.scale - Mxfp4::offset(row_scales[place.in_tiles]);
    return block;
  }
};

struct Sink {
  const float* row_scales;
  mxfp4::Quantized out;

  __host__ __device__ void operator()(Row place, int column, const Mxfp4::Block& block) const {
    const int row = place.in_matrix;
    const std::int64_t index = row * (out.columns / mx_block) + column;
    auto* const codes = reinterpret_cast<std::uint64_t*>(out.codes) + 2 * index;
    codes[0] = block.codes[0];
    codes[1] = block.codes[1];
    const int scale = is_zero(block) ? 0 : block.scale + Mxfp4::offset(row_scales[place.in_tiles]);
    out.scales[index] = block.scale == Mxfp4::not_a_number ? e8m0_nan : scale;
  }
};

}  // namespace

const TileFormat& mxfp4_format() {
  static constexpr TileFormat format{Mxfp4::tile_bytes, 1, mma_loop::kernel_for<Mxfp4>,
                                     mxfp4_wgmma_kernel, launch_dequantize<Mxfp4>};
  return format;
}

Mxfp4Rows scale_rows(const mxfp4::Quantized& input, std::optional<Stream> stream) {
  std::vector<ScaleRange> ranges = ranges_of(input, stream);
  ScaleRange whole;
  for (const ScaleRange& each : ranges) whole.add(each);
  // With one scale for all rows, cuBLASLt needs no epilogue of ours.
  if (whole.top - whole.least <= widest_in_f16) std::ranges::fill(ranges, whole);
  Mxfp4Rows rows;
  for (const auto& [least, top] : ranges) {
    rows.scales.push_back(Mxfp4::row_scale(top));
    rows.fits_bf16 &= top - least <= widest_in_bf16;
    rows.fits_f16 &= top - least <= widest_in_f16;
  }
  return rows;
}

void pack_tiles(const mxfp4::Quantized& input, const Weights& out, const float* row_scales,
                std::optional<Stream> stream, RowOrder order) {
  pack_blocks<Mxfp4>(Source{input, row_scales}, out, order, stream);
}

void unpack_tiles(const Weights& input, const float* row_scales, const mxfp4::Quantized& out,
                  std::optional<Stream> stream, RowOrder order) {
  unpack_blocks<Mxfp4>(input, Sink{row_scales, out}, order, stream);
}

void launch_mxfp4_fma(const TileParams& params, Stream stream) {
  fma_loop::launch<Mxfp4>(params, stream);
}

}  // namespace perclock::internal
