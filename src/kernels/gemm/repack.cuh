#pragma once

// Packs and unpacks the tiles of a weight format, on the host or a GPU, and dequantizes them.

#include <optional>

#include "base/cuda/runtime.hpp"
#include "base/parallel.hpp"
#include "kernels/gemm/fp4_format.cuh"

namespace perclock::internal::packed {

struct TileCoord {
  int row;
  int k_tile;
};

// A thread block takes one slab, and its threads take the tiles in order.
__host__ __device__ inline TileCoord coord_of(const Weights& weights, int slab, int tile) {
  return {slab / weights.k_tiles() * panel_rows + tile * tile_rows, slab % weights.k_tiles()};
}

inline unsigned slabs_of(const Weights& weights) { return weights.bytes() / weights.slab_bytes(); }

/// Calls `visit(tile, row pair, step, first row, first block)` for a scale word of a slab.
template <class Format, class Visit>
__host__ __device__ void visit_word(const Weights& weights, int slab, int word,
                                    const Visit& visit) {
  constexpr int tile_words = tile_rows / 2 * Format::row_pair_words;
  const TileCoord coord = coord_of(weights, slab, word / tile_words);
  const int row_pair = word % tile_words / Format::row_pair_words;
  const int step = word % Format::row_pair_words * Format::word_steps;
  visit(weights.tile(coord.row, coord.k_tile), row_pair, step, coord.row + 2 * row_pair,
        (coord.k_tile * tile_steps + step) / Format::block_steps);
}

template <class Format, class Visit>
__global__ void repack_kernel(Weights weights, Visit visit) {
  visit_word<Format>(weights, static_cast<int>(blockIdx.x), static_cast<int>(threadIdx.x), visit);
}

template <class Format, class Visit>
void for_each_word(const Weights& weights, const Visit& visit, std::optional<Stream> stream) {
  constexpr int words = panel_rows / 2 * Format::row_pair_words;
  if (stream) {
    repack_kernel<Format><<<slabs_of(weights), words, 0, *stream>>>(weights, visit);
    check_cuda(cudaGetLastError(), "repacking weights");
    return;
  }
  in_parallel(slabs_of(weights), weights.bytes(), [&](std::size_t slab) {
    for (int word = 0; word < words; ++word)
      visit_word<Format>(weights, static_cast<int>(slab), word, visit);
  });
}

struct Row {
  int in_tiles;
  int in_matrix;
};

template <class Format, class Source>
struct PackWord {
  Source source;
  RowOrder order;

  __host__ __device__ void operator()(std::byte* tile, int row_pair, int step, int row,
                                      int block) const {
    const auto at = [&](int i) {
      return source(Row{row + i % 2, order.source(row + i % 2)}, block + i / 2);
    };
    Format::write_blocks(tile, row_pair, step, {at(0), at(1), at(2), at(3)});
  }
};

template <class Format, class Sink>
struct UnpackWord {
  Sink sink;
  RowOrder order;
  int rows;
  int blocks;

  __host__ __device__ void operator()(const std::byte* tile, int row_pair, int step, int row,
                                      int block) const {
    for (int i = 0; i < 4; ++i) {
      if (row + i % 2 >= rows || block + i / 2 >= blocks) continue;
      sink(Row{row + i % 2, order.source(row + i % 2)}, block + i / 2,
           Format::read_block(tile, 2 * row_pair + i % 2, step + i / 2 * Format::block_steps));
    }
  }
};

/// `source(row, block)` gives each block, those of the padding too.
template <class Format, class Source>
void pack_blocks(const Source& source, const Weights& out, RowOrder order,
                 std::optional<Stream> stream) {
  for_each_word<Format>(out, PackWord<Format, Source>{source, order}, stream);
}

/// Calls `sink(row, block, contents)` for each block.
template <class Format, class Sink>
void unpack_blocks(const Weights& input, const Sink& sink, RowOrder order,
                   std::optional<Stream> stream) {
  const int blocks = input.columns / (Format::block_steps * step_columns);
  for_each_word<Format>(input, UnpackWord<Format, Sink>{sink, order, input.rows, blocks}, stream);
}

// A thread writes half a k-step of two rows, so that a warp's stores are coalesced. Each word is
// thus dequantized twice, which the stores hide.
constexpr int threads_per_tile = 8 * tile_steps * 2;

template <class Format, class Output>
__global__ __launch_bounds__(slab_tiles* threads_per_tile) void dequantize_weights_kernel(
    Weights input, Output* out) {
  input.tile_bytes = Format::tile_bytes;
  const TileCoord coord = coord_of(input, static_cast<int>(blockIdx.x),
                                   static_cast<int>(threadIdx.x) / threads_per_tile);
  const bool is_second_half = threadIdx.x % 2 == 1;
  const int step = static_cast<int>(threadIdx.x / 2 % tile_steps);
  const int row_pair = static_cast<int>(threadIdx.x / (2 * tile_steps) % 8);
  const int column = coord.k_tile * tile_columns + step * step_columns + (is_second_half ? 8 : 0);
  if (column >= input.columns) return;

  const typename Format::Step loaded =
      typename Format::StepReader(row_pair, step).load(input.tile(coord.row, coord.k_tile), 0);
  cuda::std::array<Words<4>, 2> rows{};
#pragma unroll
  for (int quarter = 0; quarter < 4; ++quarter) {
    const Words<4> fragment = loaded.template fragment<Output>(quarter, step);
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

template <class Format>
void launch_dequantize(const Weights& input, DType type, void* out, Stream stream) {
  constexpr unsigned size = slab_tiles * threads_per_tile;
  if (type == DType::f16) {
    dequantize_weights_kernel<Format>
        <<<slabs_of(input), size, 0, stream>>>(input, static_cast<__half*>(out));
  } else {
    dequantize_weights_kernel<Format>
        <<<slabs_of(input), size, 0, stream>>>(input, static_cast<__nv_bfloat16*>(out));
  }
  check_cuda(cudaGetLastError(), "dequantizing weights");
}

}  // namespace perclock::internal::packed
