// A thread takes one block of 16 elements, so no two exchange anything.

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

struct Place {
  std::uint32_t row;
  std::uint32_t column;
};

__device__ Place place_of(std::uint32_t block, const ScaleGrid& grid) {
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
  float largest;  // not finite if a value is not
};

template <class Input>
using Words = cuda::std::array<std::uint32_t, nvfp4_block * sizeof(Input) / 4>;

// Sizes are ordered as their bits are, and the infinity and the NaNs come last.
__device__ Loaded unpack(const Words<float>& words, float /*tag*/) {
  Loaded loaded{};
  std::uint32_t largest = 0;
  for (int i = 0; i < nvfp4_block; ++i) {
    loaded.values[i] = bit_cast<float>(words[i]);
    largest = max(largest, words[i] & 0x7FFFFFFFU);
  }
  loaded.largest = bit_cast<float>(largest);
  return loaded;
}

template <class Input>
__device__ Loaded unpack(const Words<Input>& words, Input /*tag*/) {
  using Pair = std::conditional_t<std::is_same_v<Input, __half>, __half2, __nv_bfloat162>;
  Loaded loaded{};
  Pair largest{};
  for (std::size_t i = 0; i < words.size(); ++i) {
    Pair pair;
    memcpy(static_cast<void*>(&pair), &words[i], sizeof pair);
    largest = i == 0 ? __habs2(pair) : __hmax2_nan(largest, __habs2(pair));
    // CUDA's own conversion of a pair of BF16 takes an instruction more.
    constexpr bool is_bf16 = std::is_same_v<Input, __nv_bfloat16>;
    loaded.values[2 * i] = is_bf16 ? bit_cast<float>(words[i] << 16U) : static_cast<float>(pair.x);
    loaded.values[2 * i + 1] =
        is_bf16 ? bit_cast<float>(words[i] & 0xFFFF0000U) : static_cast<float>(pair.y);
  }
  loaded.largest = static_cast<float>(__hmax_nan(largest.x, largest.y));
  return loaded;
}

template <class Input>
__device__ Loaded load(const Source<Input>& source, Place place) {
  const Input* const from =
      source.data + place.row * source.row_stride + std::size_t{place.column} * nvfp4_block;
  const auto read = [&]<class Unit>(Unit /*tag*/) {
    cuda::std::array<Unit, sizeof(Words<Input>) / sizeof(Unit)> units;
    for (std::size_t i = 0; i < units.size(); ++i)
      units[i] = __ldg(reinterpret_cast<const Unit*>(from) + i);
    return bit_cast<Words<Input>>(units);
  };
  return unpack(source.is_aligned ? read(uint4{}) : read(std::uint16_t{}), Input{});
}

// The scale rises with the largest size, so the largest of the threads' scales is the tensor's.
template <class Input>
__global__ __launch_bounds__(threads) void global_scale_kernel(Source<Input> source, ScaleGrid grid,
                                                               float* global_scale) {
  float largest = 0;
  for (std::uint32_t block = blockIdx.x * threads + threadIdx.x; block < grid.blocks();
       block += gridDim.x * threads) {
    const Loaded loaded = load(source, place_of(block, grid));
    if (is_finite(loaded.largest)) {
      largest = fmaxf(largest, loaded.largest);
      continue;
    }
    for (const float value : loaded.values)
      largest = fmaxf(largest, is_finite(value) ? fabsf(value) : 0);
  }
  const unsigned bits = __reduce_max_sync(~0U, bit_cast<unsigned>(nvfp4_global_scale(largest)));
  if (threadIdx.x % warpSize == 0) atomicMax(reinterpret_cast<unsigned*>(global_scale), bits);
}

struct Global {
  float value;         // unless there is a place
  const float* place;  // which may be the output's own
  bool is_computed;
};

// A computed 0 is replaced by 1 while other threads read it. They come to the same scale.
__device__ float value_of(const Global& global) {
  const float value = global.place != nullptr ? *global.place : global.value;
  return global.is_computed && value == 0 ? 1 : value;
}

// Threads past the last block each clear one row of a tile of scales, in the rows of padding.
__device__ void clear_padding(std::uint32_t index, const ScaleGrid& grid, std::uint8_t* scales) {
  const auto rows = static_cast<std::uint32_t>(grid.padded_rows() - grid.rows);
  if (rows == 0) return;
  const std::size_t column = index / rows * ScaleGrid::tile_columns;
  if (column < grid.columns)
    *reinterpret_cast<std::uint32_t*>(scales + grid.offset(grid.rows + index % rows, column)) = 0;
}

// The usual input is `Plain`: one aligned run, with scales in its order. Knowing that saves a tenth
// of the instructions.
template <class Input, bool Plain>
__global__ __launch_bounds__(threads) void quantize_kernel(Source<Input> source, ScaleGrid grid,
                                                           Global global, nvfp4::Quantized out) {
  if constexpr (Plain) {
    source.is_aligned = true;
    grid = {1, grid.columns, ScaleLayout::rows};
  }
  const std::uint32_t block = blockIdx.x * threads + threadIdx.x;
  if (block >= grid.blocks()) {
    if (block == grid.blocks()) *out.global_scale = value_of(global);
    clear_padding(block - grid.blocks(), grid, out.scales);
    return;
  }

  const Place place = place_of(block, grid);
  const Loaded loaded = load(source, place);
  const EncodedBlock encoded = encode_block<Input>(loaded.values, loaded.largest, value_of(global));
  reinterpret_cast<uint2*>(out.codes)[block] = {encoded.codes[0], encoded.codes[1]};
  std::uint8_t* const scale = out.scales + grid.offset(place.row, place.column);
  *scale = encoded.scale;
  if (place.column + 1 == grid.columns) {
    for (std::size_t i = 1; i <= grid.padded_columns() - grid.columns; ++i) scale[i] = 0;
  }
}

// A thread takes four elements, so that a warp's stores lie side by side.
__global__ __launch_bounds__(threads) void dequantize_kernel(nvfp4::Quantized input, ScaleGrid grid,
                                                             float4* out) {
  const std::size_t quad = std::size_t{blockIdx.x} * threads + threadIdx.x;
  const std::size_t block = quad / (nvfp4_block / 4);
  if (block >= grid.blocks()) return;
  const Place place = place_of(block, grid);
  const float scale = decode_e4m3(input.scales[grid.offset(place.row, place.column)]) *
                      input.global_scale[input.global_scale_per_row ? place.row : 0];
  const std::uint32_t codes = reinterpret_cast<const std::uint16_t*>(input.codes)[quad];
  out[quad] = {decode_e2m1(codes) * scale, decode_e2m1(codes >> 4U) * scale,
               decode_e2m1(codes >> 8U) * scale, decode_e2m1(codes >> 12U) * scale};
}

bool is_aligned(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % vector_bytes == 0;
}

unsigned groups_for(std::size_t work) {
  return static_cast<unsigned>(std::max<std::size_t>(divide_up(work, threads), 1));
}

template <class Input>
void launch(const Matrix& input, const ScaleGrid& grid, const Global& global,
            const nvfp4::Quantized& out, Stream stream) {
  const Source<Input> source{
      static_cast<const Input*>(input.data), input.row_stride,
      is_aligned(input.data) && input.row_stride * sizeof(Input) % vector_bytes == 0};
  if (global.is_computed) {
    constexpr unsigned most_groups = 1024;  // enough to fill a GPU, and few atomics
    check_cuda(cudaMemsetAsync(out.global_scale, 0, sizeof(float), stream), "quantizing");
    global_scale_kernel<<<std::min(groups_for(grid.blocks()), most_groups), threads, 0, stream>>>(
        source, grid, out.global_scale);
  }
  const std::size_t padding =
      (grid.padded_rows() - grid.rows) * grid.padded_columns() / ScaleGrid::tile_columns;
  if (grid.blocks() + padding > UINT32_MAX - threads)
    throw InputError("its 128x4 scales would take over 16 GiB; use the layout of rows");
  const bool is_plain = source.is_aligned && grid.rows == 1 && !grid.is_tiled();
  const auto kernel = is_plain ? quantize_kernel<Input, true> : quantize_kernel<Input, false>;
  kernel<<<groups_for(grid.blocks() + padding + 1), threads, 0, stream>>>(source, grid, global,
                                                                          out);
  check_cuda(cudaGetLastError(), "quantizing");
}

}  // namespace

void launch_nvfp4_quantize(const Matrix& input, const nvfp4::Quantized& out,
                           const nvfp4::GlobalScale& global_scale, Stream stream) {
  ScaleGrid grid = check_quantize(input, out, global_scale);
  if (input.row_stride == input.columns && !grid.is_tiled()) grid = {1, grid.blocks()};
  if (!is_aligned(out.codes) || !is_aligned(out.scales))
    throw InputError("on a GPU, the codes and the scales must be aligned to 16 bytes");
  Global global{0, out.global_scale, true};
  if (const auto* const value = std::get_if<float>(&global_scale))
    global = {*value, nullptr, false};
  if (const auto* const place = std::get_if<const float*>(&global_scale))
    global = {0, *place, false};
  if (input.dtype == DType::bf16) {
    launch<__nv_bfloat16>(input, grid, global, out, stream);
  } else if (input.dtype == DType::f16) {
    launch<__half>(input, grid, global, out, stream);
  } else {
    launch<float>(input, grid, global, out, stream);
  }
}

void launch_nvfp4_dequantize(const nvfp4::Quantized& input, float* out, Stream stream) {
  const ScaleGrid grid = check_dequantize(input, out);
  if (!is_aligned(out) || reinterpret_cast<std::uintptr_t>(input.codes) % 2 != 0)
    throw InputError("on a GPU, the values must be aligned to 16 bytes, and the codes to 2");
  dequantize_kernel<<<groups_for(grid.blocks() * (nvfp4_block / 4)), threads, 0, stream>>>(
      input, grid, reinterpret_cast<float4*>(out));
  check_cuda(cudaGetLastError(), "dequantizing");
}

}  // namespace perclock::internal
