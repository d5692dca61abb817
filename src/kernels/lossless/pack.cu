// A warp codes a tile, and each of its lanes is one of the layout's.

#include "base/cuda/runtime.hpp"
#include "formats/lossless/coding.hpp"
#include "formats/lossless/e4m3.hpp"
#include "kernels/lossless/pack.hpp"
#include "kernels/lossless/reader.cuh"

namespace perclock::internal::lossless {
namespace {

constexpr int block_warps = 4;
constexpr int lane_quads = step_quads * lane_rows;

using Quads = array<std::uint32_t, lane_quads>;  // [quad][lane row]
using Step = array<std::uint16_t, 16>;           // of one row

__device__ std::int64_t global_warp() {
  return std::int64_t{blockIdx.x} * block_warps + threadIdx.x / lanes;
}

template <DType Type>
struct Row {
  using Element = std::conditional_t<Type == DType::bf16, std::uint16_t, std::uint8_t>;

  // The last row pads the last panel.
  __device__ Row(const Matrix& weights, std::int64_t row)
      : data(static_cast<const Element*>(weights.data) +
             (row < weights.rows ? row : weights.rows - 1) * weights.row_stride),
        columns(static_cast<int>(weights.columns)) {}

  __device__ static std::uint16_t widen(Element value) {
    return Type == DType::bf16 ? value : widen_e4m3(value);
  }

  __device__ Step step_at(int column) const {
    Step step;
    if (column + 16 <= columns && reinterpret_cast<std::uintptr_t>(data) % sizeof(uint4) == 0) {
      const auto values = cuda::std::bit_cast<array<Element, 16>>(
          *reinterpret_cast<const array<uint4, sizeof(Element)>*>(data + column));
#pragma unroll
      for (int i = 0; i < 16; ++i) step[i] = widen(values[i]);
      return step;
    }
    const std::uint16_t padding = padding_after(widen(data[column - column % tile_columns]));
#pragma unroll
    for (int i = 0; i < 16; ++i) step[i] = column + i < columns ? widen(data[column + i]) : padding;
    return step;
  }

  const Element* data;
  int columns;
};

template <class Element>
__global__ void gather_rows_kernel(Matrix weights, const int* rows, Element* to) {
  const Element* const from =
      static_cast<const Element*>(weights.data) + rows[blockIdx.x] * weights.row_stride;
  for (std::int64_t i = threadIdx.x; i < weights.columns; i += blockDim.x)
    to[blockIdx.x * weights.columns + i] = from[i];
}

template <DType Type>
__global__ void shifts_kernel(Coding coding, float shift_offset) {
  const Row<Type> row(coding.weights, global_warp());
  std::uint32_t sum = 0;
  std::uint32_t count = 0;
  for (int run = 0; run < row.columns; run += run_spacing(row.columns)) {
    for (int i = run + lane_id(); i < min(run + tile_columns, row.columns); i += lanes) {
      const std::uint32_t magnitude = row.widen(row.data[i]) & magnitude_mask;
      sum += magnitude;
      count += magnitude != 0 ? 1 : 0;
    }
  }
  const float mean =
      mean_exponent(Type, __reduce_add_sync(~0U, sum), __reduce_add_sync(~0U, count));
  if (lane_id() == 0) coding.shifts[global_warp()] = shift_for(mean, shift_offset);
}

// A lane's part of a tile, with the codebook's codes.
struct LaneTile {
  Quads highs;
  Quads lows;
  Quads codes;
  int replaced;  // codes
  int side_words;
};

template <DType Type>
__device__ LaneTile read_tile(const Coding& coding, int panel, int k_tile) {
  array<Step, lane_rows> given;
  array<Step, lane_rows> shifted;
  std::int16_t lost = 0;
#pragma unroll
  for (int i = 0; i < lane_rows; ++i) {
    const int row = panel * tile_rows + row_of(lane_id(), i);
    given[i] =
        Row<Type>(coding.weights, row).step_at(k_tile * tile_columns + first_column_of(lane_id()));
    const int shift = coding.shifts[row];
#pragma unroll
    for (int j = 0; j < 16; ++j) shifted[i][j] = shifted_down(given[i][j], shift, lost);
  }
  const bool is_raw = __any_sync(~0U, lost != 0);

  LaneTile tile{};
#pragma unroll
  for (int i = 0; i < lane_quads; ++i) {
#pragma unroll
    for (int weight = 0; weight < 4; ++weight) {
      const int column = column_of(0, i / lane_rows, weight);
      const std::uint32_t bits =
          is_raw ? given[i % lane_rows][column] : shifted[i % lane_rows][column];
      tile.highs[i] |= bits >> 8U << (8 * weight);
      tile.lows[i] |= (bits & 0xFFU) << (8 * weight);
    }
    tile.codes[i] = coding.codes[compact(tile.highs[i] & pattern_mask)];
  }
  tile.replaced = replaced_codes([&](std::uint32_t last) {
    int count = 0;
#pragma unroll
    for (const std::uint32_t code : tile.codes) count += code <= last ? 1 : 0;
    return __reduce_add_sync(~0U, count);
  });
  tile.side_words = is_raw ? raw_words : tile.replaced / 2;
  return tile;
}

template <DType Type>
__global__ void measure_kernel(Coding coding, int tiles, int k_tiles) {
  const auto index = static_cast<int>(global_warp());
  if (index >= tiles) return;
  const int side_words = read_tile<Type>(coding, index / k_tiles, index % k_tiles).side_words;
  if (lane_id() == 0) coding.starts[index] = side_words;
}

// The lanes take the replaced codes in their order.
__device__ void write_exceptions(LaneTile& tile, std::uint32_t* segment) {
  __shared__ array<array<std::uint32_t, table_codes>, block_warps> all_patterns;
  auto& patterns = all_patterns[threadIdx.x / lanes];
  for (int i = lane_id(); i < tile.replaced; i += lanes) patterns[i] = 0;
  __syncwarp();
  const auto replaced = static_cast<std::uint32_t>(tile.replaced);
  int own = 0;
#pragma unroll
  for (const std::uint32_t code : tile.codes) own += code < replaced ? 1 : 0;
  int end = own;
#pragma unroll
  for (int distance = 1; distance < lanes; distance *= 2) {
    const int before = __shfl_up_sync(~0U, end, distance);
    if (lane_id() >= distance) end += before;
  }
  int code = end - own;
#pragma unroll
  for (int i = 0; i < lane_quads; ++i) {
    if (tile.codes[i] >= replaced) continue;
    patterns[code] = tile.highs[i];
    tile.codes[i] = code++;
  }
  __syncwarp();
  for (int i = 2 * lane_id(); i < tile.replaced; i += 2 * lanes)
    segment[i / 2] = pattern_pair(patterns[i], patterns[i + 1]);
}

template <DType Type>
__global__ void write_kernel(Coding coding, int tiles, int k_tiles, std::byte* image,
                             std::uint32_t* side) {
  const auto index = static_cast<int>(global_warp());
  if (index >= tiles) return;
  LaneTile tile = read_tile<Type>(coding, index / k_tiles, index % k_tiles);
  std::uint32_t* const segment = side + coding.starts[index];
  const int lane = lane_id();
  if (tile.side_words < fixed_width_words) write_exceptions(tile, segment);

  constexpr int plane_rows = lane_rows / low_planes(Type);
  Words<step_quads> codes{};
  Words<2> signs{};
  array<Words<step_quads>, low_planes(Type)> lows{};
#pragma unroll
  for (int i = 0; i < lane_quads; ++i) {
    const int quad = i / lane_rows;
    const int row = i % lane_rows;
    signs[quad / 2] |= (tile.highs[i] & sign_mask) >> (7 - sign_bit(quad, row));
    lows[row / plane_rows][quad] |= tile.lows[i] >> (row % plane_rows * 4);
    if (tile.side_words == raw_words) {
      segment[i * lanes + lane] = tile.highs[i] & ~sign_mask;
    } else if (tile.side_words < fixed_width_words) {
      codes[quad] |= tile.codes[i] << (8 * row);
    } else if (row == 0) {
      codes[quad] = pattern_pair(tile.highs[i], tile.highs[i + 1]);
      segment[quad * lanes + lane] = pattern_pair(tile.highs[i + 2], tile.highs[i + 3]);
    }
  }
  std::byte* const planes = image + static_cast<std::size_t>(index) * tile_bytes(Type);
  const auto put = [&](int plane, const Words<step_quads>& words) {
    *reinterpret_cast<uint4*>(planes + plane + lane_offset(lane)) =
        cuda::std::bit_cast<uint4>(words);
  };
  put(0, codes);
#pragma unroll
  for (int i = 0; i < low_planes(Type); ++i) put(lows_offset + i * plane_bytes, lows[i]);
#pragma unroll
  for (int i = 0; i < 2; ++i)
    *reinterpret_cast<std::uint32_t*>(planes + sign_word_offset(lane, 2 * i)) = signs[i];
}

// With a warp for each item.
template <class Kernel, class... Arguments>
void launch_warps(Kernel kernel, std::size_t items, Stream stream, Arguments... arguments) {
  kernel<<<(items + block_warps - 1) / block_warps, block_warps * lanes, 0, stream>>>(arguments...);
  check_cuda(cudaGetLastError(), "packing weights");
}

}  // namespace

void launch_gather_rows(const Matrix& weights, std::span<const int> rows, void* to, Stream stream) {
  const auto gather = [&](auto* elements) {
    gather_rows_kernel<<<rows.size(), 1024, 0, stream>>>(weights, rows.data(), elements);
  };
  if (weights.dtype == DType::bf16) {
    gather(static_cast<std::uint16_t*>(to));
  } else {
    gather(static_cast<std::uint8_t*>(to));
  }
  check_cuda(cudaGetLastError(), "sampling weights");
}

void launch_measure_tiles(const Coding& coding, const Layout& layout, float shift_offset,
                          Stream stream) {
  using enum DType;
  launch_warps(layout.type == bf16 ? shifts_kernel<bf16> : shifts_kernel<e4m3>,
               std::size_t{tile_rows} * layout.panels(), stream, coding, shift_offset);
  launch_warps(layout.type == bf16 ? measure_kernel<bf16> : measure_kernel<e4m3>, layout.tiles(),
               stream, coding, static_cast<int>(layout.tiles()), layout.k_tiles());
}

void launch_write_tiles(const Coding& coding, const Layout& layout, std::byte* image,
                        Stream stream) {
  using enum DType;
  launch_warps(layout.type == bf16 ? write_kernel<bf16> : write_kernel<e4m3>, layout.tiles(),
               stream, coding, static_cast<int>(layout.tiles()), layout.k_tiles(), image,
               reinterpret_cast<std::uint32_t*>(image + layout.side()));
}

}  // namespace perclock::internal::lossless
