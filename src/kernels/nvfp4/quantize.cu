// A thread quantizes one block of 16 elements, so threads never communicate.

#include <algorithm>

#include "base/cuda/runtime.hpp"
#include "kernels/nvfp4/encode.hpp"
#include "kernels/nvfp4/quantize.hpp"

namespace perclock::internal {
namespace {

using cuda::std::bit_cast;

constexpr unsigned threads = 256;
constexpr std::size_t vector_bytes = sizeof(uint4);
static_assert(most_matrix_elements / nvfp4_block <= 1LL << 31U, "blocks are counted in 32 bits");

struct BlockCoord {
  std::uint32_t row;
  std::uint32_t column;
};

__device__ BlockCoord coord_of(std::uint32_t block, const ScaleGrid& grid) {
  if (grid.rows == 1) return {0, block};  // a division costs as much as two elements
  const auto columns = static_cast<std::uint32_t>(grid.columns);
  return {block / columns, block % columns};
}

template <class Input>
struct Source {
  const Input* data;
  std::int64_t row_stride;
  bool is_aligned;
};

struct Loaded {
  BlockValues values;
  float amax;  // not finite if a value is not
};

template <class Input>
using Words = cuda::std::array<std::uint32_t, nvfp4_block * sizeof(Input) / 4>;

// Magnitudes sort like their bit patterns, with infinity and NaNs last.
__device__ Loaded to_floats(const Words<float>& words, float /*tag*/) {
  Loaded loaded{};
  std::uint32_t amax = 0;
  for (int i = 0; i < nvfp4_block; ++i) {
    loaded.values[i] = bit_cast<float>(words[i]);
    amax = max(amax, words[i] & 0x7FFFFFFFU);
  }
  loaded.amax = bit_cast<float>(amax);
  return loaded;
}

template <class Input>
__device__ Loaded to_floats(const Words<Input>& words, Input /*tag*/) {
  using Pair = std::conditional_t<std::is_same_v<Input, __half>, __half2, __nv_bfloat162>;
  Loaded loaded{};
  Pair amax{};
  for (std::size_t i = 0; i < words.size(); ++i) {
    Pair pair;
    memcpy(static_cast<void*>(&pair), &words[i], sizeof pair);
    amax = i == 0 ? __habs2(pair) : __hmax2_nan(amax, __habs2(pair));
    // CUDA's own conversion of a pair of BF16 takes an instruction more.
    constexpr bool is_bf16 = std::is_same_v<Input, __nv_bfloat16>;
    loaded.values[2 * i] = is_bf16 ? bit_cast<float>(words[i] << 16U) : static_cast<float>(pair.x);
    loaded.values[2 * i + 1] =
        is_bf16 ? bit_cast<float>(words[i] & 0xFFFF0000U) : static_cast<float>(pair.y);
  }
  loaded.amax = static_cast<float>(__hmax_nan(amax.x, amax.y));
  return loaded;
}

template <class Input>
__device__ Loaded load(const Source<Input>& source, BlockCoord coord) {
  const Input* const from =
      source.data + coord.row * source.row_stride + std::size_t{coord.column} * nvfp4_block;
  const auto read = [&]<class LoadType>(LoadType /*tag*/) {
    cuda::std::array<LoadType, sizeof(Words<Input>) / sizeof(LoadType)> loads;
    for (std::size_t i = 0; i < loads.size(); ++i)
      loads[i] = __ldg(reinterpret_cast<const LoadType*>(from) + i);
    return bit_cast<Words<Input>>(loads);
  };
  return to_floats(source.is_aligned ? read(uint4{}) : read(std::uint16_t{}), Input{});
}

// The scale is monotonic in amax, so the maximum of the threads' scales is the tensor's.
template <class Input>
__global__ __launch_bounds__(threads) void global_scale_kernel(Source<Input> source, ScaleGrid grid,
                                                               float* global_scale) {
  float amax = 0;
  for (std::uint32_t block = blockIdx.x * threads + threadIdx.x; block < grid.blocks();
       block += gridDim.x * threads) {
    const Loaded loaded = load(source, coord_of(block, grid));
    if (is_finite(loaded.amax)) {
      amax = fmaxf(amax, loaded.amax);
      continue;
    }
    for (const float value : loaded.values) amax = fmaxf(amax, is_finite(value) ? fabsf(value) : 0);
  }
  const unsigned bits = __reduce_max_sync(~0U, bit_cast<unsigned>(nvfp4_global_scale(amax)));
  if (threadIdx.x % warpSize == 0) atomicMax(reinterpret_cast<unsigned*>(global_scale), bits);
}

struct GlobalScaleArg {
  float value;           // used if `address` is null
  const float* address;  // may alias the output's global scale
  bool is_computed;
};

// A computed 0 is replaced by 1 while other threads read it. The race is benign: both give 1.
__device__ float value_of(const GlobalScaleArg& global) {
  const float value = global.address != nullptr ? *global.address : global.value;
  return global.is_computed && value == 0 ? 1 : value;
}

// Each thread past the last block zeroes one padding row of a 128×4 scale tile.
__device__ void clear_padding(std::uint32_t index, const ScaleGrid& grid, std::uint8_t* scales) {
  const auto rows = static_cast<std::uint32_t>(grid.padded_rows() - grid.rows);
  if (rows == 0) return;
  const std::size_t column = index / rows * ScaleGrid::tile_columns;
  if (column < grid.columns)
    *reinterpret_cast<std::uint32_t*>(scales + grid.offset(grid.rows + index % rows, column)) = 0;
}

// The usual input is `Contiguous`: aligned and dense, with row-major scales. Specializing for it
// saves a tenth of the instructions.
template <class Input, bool Contiguous, bool Search = false>
__global__ __launch_bounds__(threads) void quantize_kernel(Source<Input> source, ScaleGrid grid,
                                                           GlobalScaleArg global,
                                                           nvfp4::Quantized out) {
  if constexpr (Contiguous) {
    source.is_aligned = true;
    grid = {1, grid.columns, ScaleLayout::rows};
  }
  const std::uint32_t block = blockIdx.x * threads + threadIdx.x;
  if (block >= grid.blocks()) {
    if (block == grid.blocks()) *out.global_scale = value_of(global);
    clear_padding(block - grid.blocks(), grid, out.scales);
    return;
  }

  const BlockCoord coord = coord_of(block, grid);
  const Loaded loaded = load(source, coord);
  const EncodedBlock encoded =
      encode_block<Input, Search>(loaded.values, loaded.amax, value_of(global));
  reinterpret_cast<uint2*>(out.codes)[block] = {encoded.codes[0], encoded.codes[1]};
  std::uint8_t* const scale = out.scales + grid.offset(coord.row, coord.column);
  *scale = encoded.scale;
  if (coord.column + 1 == grid.columns) {
    for (std::size_t i = 1; i <= grid.padded_columns() - grid.columns; ++i) scale[i] = 0;
  }
}

// A thread takes four elements, so that a warp's stores are coalesced.
__global__ __launch_bounds__(threads) void dequantize_kernel(nvfp4::Quantized input, ScaleGrid grid,
                                                             float4* out) {
  const std::size_t vector = std::size_t{blockIdx.x} * threads + threadIdx.x;
  const std::size_t block = vector / (nvfp4_block / 4);
  if (block >= grid.blocks()) return;
  const BlockCoord coord = coord_of(block, grid);
  const float scale = decode_e4m3(input.scales[grid.offset(coord.row, coord.column)]) *
                      input.global_scale[input.global_scale_per_row ? coord.row : 0];
  const std::uint32_t codes = reinterpret_cast<const std::uint16_t*>(input.codes)[vector];
  out[vector] = {decode_e2m1(codes) * scale, decode_e2m1(codes >> 4U) * scale,
                 decode_e2m1(codes >> 8U) * scale, decode_e2m1(codes >> 12U) * scale};
}

bool is_aligned(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % vector_bytes == 0;
}

unsigned ctas_for(std::size_t work) {
  return static_cast<unsigned>(std::max<std::size_t>(divide_up(work, threads), 1));
}

template <class Input>
void launch(const Matrix& input, const ScaleGrid& grid, const GlobalScaleArg& global,
            const nvfp4::Quantized& out, Stream stream, nvfp4::BlockScales block_scales) {
  const Source<Input> source{
      static_cast<const Input*>(input.data), input.row_stride,
      is_aligned(input.data) && input.row_stride * sizeof(Input) % vector_bytes == 0};
  if (global.is_computed) {
    constexpr unsigned max_ctas = 1024;  // enough to fill a GPU, and few atomics
    check_cuda(cudaMemsetAsync(out.global_scale, 0, sizeof(float), stream), "quantizing");
    global_scale_kernel<<<std::min(ctas_for(grid.blocks()), max_ctas), threads, 0, stream>>>(
        source, grid, out.global_scale);
  }
  const std::size_t padding =
      (grid.padded_rows() - grid.rows) * grid.padded_columns() / ScaleGrid::tile_columns;
  if (grid.blocks() + padding > UINT32_MAX - threads)
    throw InputError("its 128x4 scales would take over 16 GiB; use the layout of rows");
  const bool is_contiguous = source.is_aligned && grid.rows == 1 && !grid.is_tiled();
  auto kernel = is_contiguous ? quantize_kernel<Input, true> : quantize_kernel<Input, false>;
  if (block_scales == nvfp4::BlockScales::search) kernel = quantize_kernel<Input, false, true>;
  kernel<<<ctas_for(grid.blocks() + padding + 1), threads, 0, stream>>>(source, grid, global, out);
  check_cuda(cudaGetLastError(), "quantizing");
}

}  // namespace

void launch_nvfp4_quantize(const Matrix& input, const nvfp4::Quantized& out,
                           const nvfp4::GlobalScale& global_scale, Stream stream,
                           nvfp4::BlockScales block_scales) {
  ScaleGrid grid = check_quantize(input, out, global_scale);
  if (input.row_stride == input.columns && !grid.is_tiled()) grid = {1, grid.blocks()};
  if (!is_aligned(out.codes) || !is_aligned(out.scales))
    throw InputError("on a GPU, the codes and the scales must be aligned to 16 bytes");
  GlobalScaleArg global{0, out.global_scale, true};
  if (const auto* const value = std::get_if<float>(&global_scale))
    global = {*value, nullptr, false};
  if (const auto* const address = std::get_if<const float*>(&global_scale))
    global = {0, *address, false};
  if (input.dtype == DType::bf16) {
    launch<__nv_bfloat16>(input, grid, global, out, stream, block_scales);
  } else if (input.dtype == DType::f16) {
    launch<__half>(input, grid, global, out, stream, block_scales);
  } else {
    launch<float>(input, grid, global, out, stream, block_scales);
  }
}

void launch_nvfp4_dequantize(const nvfp4::Quantized& input, float* out, Stream stream) {
  const ScaleGrid grid = check_dequantize(input, out);
  if (!is_aligned(out) || reinterpret_cast<std::uintptr_t>(input.codes) % 2 != 0)
    throw InputError("on a GPU, the values must be aligned to 16 bytes, and the codes to 2");
  dequantize_kernel<<<ctas_for(grid.blocks() * (nvfp4_block / 4)), threads, 0, stream>>>(
      input, grid, reinterpret_cast<float4*>(out));
  check_cuda(cudaGetLastError(), "dequantizing");
}

}  // namespace perclock::internal
