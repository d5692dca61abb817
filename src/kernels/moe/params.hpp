#pragma once

// What the kernels of an expert layer share. A *slot* is one of a token's top-k choices. Sorting
// gives each slot a row of the activations, so that an expert's rows are adjacent.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/gemm/tiles.hpp"
#include "kernels/lossless/weights.hpp"
#include "kernels/moe/activation.hpp"

namespace perclock::internal::experts {

inline constexpr int max_experts = 1024;  ///< the sort has a thread for each
inline constexpr int max_slots = 65535;   ///< of one launch, which can have a grid row for each

/// The same matrix of every expert. Lossless ones share a side list.
template <class Weights>
struct Stack {
  static constexpr bool is_lossless = std::is_same_v<Weights, lossless::Weights>;

  Weights first;
  std::size_t stride = 0;  ///< in bytes, from one expert to the next
  std::size_t scales = 0;  ///< from its tiles to a float for each row; if lossless, 0 for none
  std::size_t biases = 0;  ///< likewise; or 0 for none

  __host__ __device__ Weights of(int expert) const {
    Weights weights = first;
    weights.data += expert * stride;
    if constexpr (is_lossless) {
      // NOLINTBEGIN(bugprone-sizeof-expression): the stride is in bytes
      weights.table += expert * stride / sizeof *first.table;
      weights.starts += expert * stride / sizeof *first.starts;
      weights.shifts += expert * stride;
      if (first.block_scales != nullptr) weights.block_scales += expert * stride / sizeof(float2);
      // NOLINTEND(bugprone-sizeof-expression)
    }
    return weights;
  }
};

/// The router's choice. Both arrays are contiguous.
struct Routing {
  const void* ids = nullptr;
  const void* weights = nullptr;
  DType id_type = DType::int32;
  DType weight_type = DType::f32;
  int tokens = 0;
  int top_k = 0;
  int experts = 0;
};

/// Rows of one expert that one block multiplies at once.
struct alignas(16) Group {
  int expert;
  int first;
  int count;
};

/// The sort writes it, on the GPU.
struct GroupCounters {
  int groups;
  int gate_up_tiles;  ///< that wgmma's blocks have claimed
  int down_tiles;
};

/// Activations of 16 bits. For wgmma they lie as in its shared memory, so that a plain TMA load
/// fetches any number of rows: in boxes of 64 columns by all the rows, with the 128-byte swizzle.
/// K is then padded with zeros to whole tiles, and a group starts at a multiple of 8 rows.
struct Rows {
  static constexpr int box_columns = packed::half_steps * packed::step_columns;
  static constexpr int swizzle_rows = 8;

  std::uint16_t* data = nullptr;
  std::int64_t stride = 0;  ///< in elements, from a row to the next; or if swizzled, from a box
  int columns = 0;
  bool is_swizzled = false;

  __host__ __device__ std::int64_t row_stride() const { return is_swizzled ? box_columns : stride; }

  __host__ __device__ int padded_columns() const {
    constexpr int tile = packed::tile_columns;
    return is_swizzled ? (columns + tile - 1) / tile * tile : columns;
  }

  __host__ __device__ std::uint16_t* at(unsigned row, unsigned column) const {
    if (!is_swizzled) return data + row * stride + column;
    return data + column / box_columns * stride + std::size_t{row} * box_columns +
           (column % box_columns ^ row % swizzle_rows * 8);
  }
};

/// One of a layer's two grouped GEMMs.
template <class Weights>
struct GroupedGemm {
  Stack<Weights> weights;
  Rows in;
  Rows out;
  bool activates = false;
  ActivationParams activation;
  const Group* groups = nullptr;  ///< null if the slots are not sorted
  GroupCounters* counters = nullptr;
};

using Fp4Gemm = GroupedGemm<packed::Weights>;
using LosslessGemm = GroupedGemm<lossless::Weights>;

}  // namespace perclock::internal::experts
