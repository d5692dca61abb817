#pragma once

// The grouped GEMM on wgmma. The producer of a persistent block claims one tile after another: a
// group's tokens by some weight rows. For each, the consumers run the dense main loop whose MMA is
// just wide enough, so that uneven groups waste little.

#include "base/cuda/runtime.hpp"
#include "kernels/gemm/launch.hpp"
#include "kernels/gemm/sm90_wgmma.cuh"
#include "kernels/moe/epilogue.cuh"
#include "kernels/moe/grouped.hpp"

namespace perclock::internal::experts::grouped_wgmma {

using namespace wgmma_loop;

static_assert(Rows::box_columns == box_columns);

template <class Format>
using GemmOf = GroupedGemm<typename Format::Weights>;

template <class Format>
// NOLINTNEXTLINE(readability-redundant-typename): a template argument needs it
constexpr bool is_lossless = Stack<typename Format::Weights>::is_lossless;

template <int Least, int... Wider, class Action>
__device__ void with_least_of(int count, const Action& action) {
  if constexpr (sizeof...(Wider) > 0) {
    if (count > Least) {
      with_least_of<Wider...>(count, action);
      return;
    }
  }
  action.template operator()<Least>();
}

// Calls `action<Tokens>()` with the narrowest of a kernel's MMAs that holds so many tokens.
// Decoding bounds the narrow loops of lossless weights, so those have fewer.
template <class Format, int Capacity, class Action>
__device__ void with_width(int count, const Action& action) {
  if constexpr (is_lossless<Format> && Capacity == few_wgmma_tokens) {
    with_least_of<16, 32, Capacity>(count, action);
  } else if constexpr (is_lossless<Format>) {
    with_least_of<64, 96, 128, Capacity>(count, action);
  } else if constexpr (Capacity == few_wgmma_tokens) {
    with_least_of<8, 16, 32, 48, Capacity>(count, action);
  } else {
    with_least_of<32, 64, 96, 128, 144, Capacity>(count, action);
  }
}

static_assert(many_wgmma_panels == WgmmaPlan::max_panels(many_wgmma_tokens));

constexpr int threads_of(int capacity, int panels) {
  return 128 * panels + (capacity > few_wgmma_tokens ? 128 : 32);
}

template <int Capacity>
constexpr int max_threads =
    threads_of(Capacity, Capacity > few_wgmma_tokens ? many_wgmma_panels
                                                     : WgmmaPlan::max_panels(few_wgmma_tokens));

// A group without tokens ends the block's work.
struct Tile {
  int expert;
  int first;
  int count;
  int row;
};

// The producer writes a tile here before it fills that tile's first stage. A tile takes at least
// one stage, so the entry that it overwrites has long been read.
class TileQueue {
 public:
  __device__ explicit TileQueue(const Cta& cta) : start_(cta.smem + offset) {}

  __device__ void push(const Tile& tile) {
    ptx::st_shared_v4(next(), cuda::std::bit_cast<Words<4>>(tile));
  }

  __device__ Tile pop() { return cuda::std::bit_cast<Tile>(ptx::ld_shared_v4(next())); }

 private:
  static constexpr unsigned entries = 2 * WgmmaPlan::max_stages;
  static constexpr int offset = WgmmaPlan::header_bytes - entries * sizeof(Tile);
  static_assert(offset >= sizeof(SharedHeader));

  __device__ std::uint32_t next() { return start_ + count_++ % entries * sizeof(Tile); }

  std::uint32_t start_;
  unsigned count_ = 0;
};

template <class Format>
__device__ int k_tiles_of(const typename Format::Weights& weights) {
  return ceil_div(weights.columns, Format::boxes * box_columns);
}

template <class Format, int Capacity>
__device__ void load_tile(const GemmOf<Format>& gemm, const Cta& cta, const Tile& tile,
                          bool is_first, PipelineState& state) {
  constexpr int boxes = Format::boxes;
  constexpr int slab_rows = Format::slab_rows;
  constexpr int slab_bytes = slab_rows / tile_rows * Format::tile_bytes;
  auto weights = gemm.weights.of(tile.expert);
  Format::specialize(weights);
  const int k_tiles = k_tiles_of<Format>(weights);
  const int panels =
      min(cta.plan.panels * (panel_rows / slab_rows), weights.panels() - tile.row / slab_rows);
  const std::size_t panel_bytes = weights.panel_bytes();
  const std::byte* slab = weights.tile(tile.row, 0);

  const int scale_bytes = min(panels * slab_rows, weights.rows - tile.row) * int{sizeof(float)};
  const std::byte* const rows = weights.data + tile.row * sizeof(float);
  if constexpr (is_lossless<Format>) Format::prefetch_rows(weights, tile.row, panels);
  if (!is_lossless<Format> || gemm.weights.scales != 0)
    ptx::tma_prefetch_l2(rows + gemm.weights.scales, scale_bytes);
  if (gemm.weights.biases != 0) ptx::tma_prefetch_l2(rows + gemm.weights.biases, scale_bytes);
  if (is_first && !gemm.activates) {
    for (int panel = 0; panel < panels; ++panel)
      ptx::tma_prefetch_l2(slab + panel * panel_bytes,
                           min(cta.plan.prefetched_slabs, k_tiles) * slab_bytes);
    ptx::wait_for_previous_grid();
  }

  // The rows that the MMA has beyond the group's hold anything. Their results are never stored.
  int box_offset = 0;
  with_width<Format, Capacity>(tile.count, [&]<int Tokens>() { box_offset = box_bytes<Tokens>; });
  const int x_bytes = tile.count * box_columns * 2;
  const std::uint16_t* x = gemm.in.data + std::int64_t{tile.first} * box_columns;
#pragma unroll 1
  for (int i = k_tiles; i > 0; --i, slab += slab_bytes, state.advance(cta.plan.stages)) {
    const std::uint32_t full = cta.full(state.stage);
    const std::uint32_t stage = cta.begin_filling(state, boxes * x_bytes + panels * slab_bytes);
    load_slabs(stage + boxes * box_offset, slab, panels, slab_bytes, panel_bytes, full);
#pragma unroll
    for (int box = 0; box < boxes; ++box, x += gemm.in.stride)
      ptx::tma_load_bulk(stage + box * box_offset, x, x_bytes, full);
  }
}

// The first GEMM releases the second only once the sort has ended. So the second can read the
// groups, and fetch weights, while it waits.
template <class Format, int Capacity>
__device__ void produce(const GemmOf<Format>& gemm, const Cta& cta) {
  if (gemm.activates) ptx::wait_for_previous_grid();
  ptx::launch_next_grid();
  const unsigned rows = cta.plan.panels * panel_rows;
  const unsigned row_tiles = (gemm.weights.first.rows + rows - 1) / rows;
  int* const claimed = gemm.activates ? &gemm.counters->gate_up_tiles : &gemm.counters->down_tiles;
  TileQueue queue(cta);
  PipelineState state;
  // The list has room for a block's first tile, so that load need not wait for the count.
  Group group = gemm.groups[blockIdx.x / row_tiles];
  const unsigned tiles = gemm.counters->groups * row_tiles;
  for (unsigned index = blockIdx.x; index < tiles;) {
    const Tile tile{group.expert, group.first, group.count,
                    static_cast<int>(index % row_tiles * rows)};
    queue.push(tile);
    load_tile<Format, Capacity>(gemm, cta, tile, index == blockIdx.x, state);
    index = gridDim.x + atomicAdd(claimed, 1);
    if (index < tiles) group = gemm.groups[index / row_tiles];
  }
  queue.push({});
  cta.begin_filling(state, 0);
  ptx::wait_for_previous_grid();  // or this kernel could end before the one ahead of it
}

// For a warpgroup whose panel lies beyond the matrix.
__device__ inline void skip_tile(PipelineState& state, const Cta& cta, int k_tiles) {
#pragma unroll 1
  for (; k_tiles > 0; --k_tiles, state.advance(cta.plan.stages)) {
    ptx::mbarrier_wait(cta.full(state.stage), state.parity);
    ptx::mbarrier_arrive(cta.empty(state.stage));
  }
}

template <class Format, class Input, int Capacity>
__device__ void consume(const GemmOf<Format>& gemm, const Cta& cta, int warp) {
  const int k_tiles = k_tiles_of<Format>(gemm.weights.first);
  TileQueue queue(cta);
  for (PipelineState state;;) {
    ptx::mbarrier_wait(cta.full(state.stage), state.parity);
    __syncwarp();  // or ptxas takes the loop for divergent, and uses no uniform registers
    const Tile tile = queue.pop();
    const int count = __shfl_sync(~0U, tile.count, 0);  // now warp-uniform
    if (count == 0) return;
    const int row = __shfl_sync(~0U, tile.row, 0) + warp * tile_rows;
    if (row / panel_rows * panel_rows >= gemm.weights.first.rows) {
      skip_tile(state, cta, k_tiles);
      continue;
    }
    const ExpertScales scales(gemm.weights, tile.expert, row);
    const auto weights = gemm.weights.of(is_lossless<Format> ? tile.expert : 0);
    Accumulators<Capacity> acc{};
    with_width<Format, Capacity>(count, [&]<int Tokens>() {
      typename Format::HalfTileReader reader(
          weights, {Format::boxes * box_bytes<Tokens>, warp, row, 0, k_tiles,
                    cta.smem + cta.plan.scratch_offset() + warp * Format::scratch_bytes});
      Accumulators<Tokens> part{};
      consumer_mainloop<Format, Input, Tokens, /*Drains=*/true>(part, state, cta, reader, k_tiles);
#pragma unroll
      for (int i = 0; i < Tokens / 2; ++i) acc[i] = part[i];
    });
    GroupWriter<Input, typename Format::Weights>(gemm, {tile.expert, tile.first, count}, row,
                                                 scales.of_lane(gemm.weights))
        .template write<Capacity / 8, true>(
            [&](int b_frag) { return fragment_of<Capacity>(acc, b_frag); });
  }
}

template <class Format, class Input, int Capacity>
__global__ __launch_bounds__(max_threads<Capacity>, 1) void grouped_wgmma_kernel(
    const __grid_constant__ GemmOf<Format> gemm, WgmmaPlan plan) {
  extern __shared__ __align__(1024) std::byte smem[];  // NOLINT(modernize-avoid-c-arrays)
  constexpr bool moves_registers = Capacity > few_wgmma_tokens;
  specialize<Format>(plan);
  const Cta cta{.plan = plan, .smem = ptx::shared_address_in_register(smem)};
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);  // now warp-uniform
  if (threadIdx.x == 0) init_mbarriers(cta);
  __syncthreads();
  if (warp < slab_tiles * plan.panels) {
    if constexpr (moves_registers) ptx::claim_registers<consumer_registers<Capacity>>();
    consume<Format, Input, Capacity>(gemm, cta, warp);
  } else {
    if constexpr (moves_registers) ptx::release_registers<other_registers>();
    if (warp == slab_tiles * plan.panels && ptx::elect_one()) produce<Format, Capacity>(gemm, cta);
  }
}

template <class Format, class Input>
auto kernel_for(int capacity) {
  return capacity > few_wgmma_tokens ? grouped_wgmma_kernel<Format, Input, many_wgmma_tokens>
                                     : grouped_wgmma_kernel<Format, Input, few_wgmma_tokens>;
}

inline void allow_shared_bytes(const void* kernel, int bytes) {
  check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
             "loading the grouped wgmma kernel");
}

template <class Gemm>
void launch(const void* kernel, Gemm gemm, WgmmaPlan plan, Stream stream) {
  std::array<void*, 2> arguments{&gemm, &plan};
  launch_gemm({.what = "launching the grouped wgmma kernel",
               .kernel = kernel,
               .blocks = dim3(plan.blocks),
               .threads = threads_of(plan.tokens, plan.panels),
               .shared_bytes = static_cast<std::size_t>(plan.shared_bytes())},
              arguments, /*dependent=*/true, stream);
}

}  // namespace perclock::internal::experts::grouped_wgmma
