// The grouped GEMM on wgmma. The producer of a persistent block claims one tile after another: a
// group's tokens by some weight rows. For each, the consumers run the dense main loop whose MMA is
// just wide enough, so that uneven groups waste little.

#include "base/cuda/runtime.hpp"
#include "kernels/gemm/launch.hpp"
#include "kernels/gemm/sm90_wgmma.cuh"
#include "kernels/moe/epilogue.cuh"
#include "kernels/moe/formats.cuh"

namespace perclock::internal::experts {
namespace {

using namespace wgmma_loop;

static_assert(Rows::box_columns == box_columns);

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
template <int Capacity, class Action>
__device__ void with_width(int count, const Action& action) {
  if constexpr (Capacity == few_wgmma_tokens) {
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

template <class Format, int Capacity>
__device__ void load_tile(const GroupedGemm& gemm, const Cta& cta, const Tile& tile, bool is_first,
                          PipelineState& state) {
  constexpr int boxes = Format::boxes;
  constexpr int slab_bytes = slab_tiles * Format::tile_bytes;
  Weights weights = gemm.weights.of(tile.expert);
  weights.tile_bytes = Format::tile_bytes;
  const int panels = min(cta.plan.panels, weights.panels() - tile.row / panel_rows);
  const std::size_t panel_bytes = weights.panel_bytes();
  const std::byte* slab = weights.tile(tile.row, 0);

  const int scale_bytes = min(panels * panel_rows, weights.rows - tile.row) * int{sizeof(float)};
  const std::byte* const rows = weights.data + tile.row * sizeof(float);
  ptx::tma_prefetch_l2(rows + gemm.weights.scales, scale_bytes);
  if (gemm.weights.biases != 0) ptx::tma_prefetch_l2(rows + gemm.weights.biases, scale_bytes);
  if (is_first && !gemm.activates) {
    for (int panel = 0; panel < panels; ++panel)
      ptx::tma_prefetch_l2(slab + panel * panel_bytes,
                           min(cta.plan.prefetched_slabs, weights.k_tiles()) * slab_bytes);
    ptx::wait_for_previous_grid();
  }

  // The rows that the MMA has beyond the group's hold anything. Their results are never stored.
  int box_offset = 0;
  with_width<Capacity>(tile.count, [&]<int Tokens>() { box_offset = box_bytes<Tokens>; });
  const int x_bytes = tile.count * box_columns * 2;
  const std::uint16_t* x = gemm.in.data + std::int64_t{tile.first} * box_columns;
#pragma unroll 1
  for (int i = weights.k_tiles(); i > 0; --i, slab += slab_bytes, state.advance(cta.plan.stages)) {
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
__device__ void produce(const GroupedGemm& gemm, const Cta& cta) {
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
__device__ void skip_tile(PipelineState& state, const Cta& cta, int k_tiles) {
#pragma unroll 1
  for (; k_tiles > 0; --k_tiles, state.advance(cta.plan.stages)) {
    ptx::mbarrier_wait(cta.full(state.stage), state.parity);
    ptx::mbarrier_arrive(cta.empty(state.stage));
  }
}

template <class Format, class Input, int Capacity>
__device__ void consume(const GroupedGemm& gemm, const Cta& cta, int warp) {
  const int k_tiles = gemm.weights.first.k_tiles();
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
    Accumulators<Capacity> acc{};
    with_width<Capacity>(count, [&]<int Tokens>() {
      typename Format::HalfTileReader reader(gemm.weights.first,
                                             {Format::boxes * box_bytes<Tokens>, warp});
      Accumulators<Tokens> part{};
      consumer_mainloop<Format, Input, Tokens, /*Drains=*/true>(part, state, cta, reader, k_tiles);
#pragma unroll
      for (int i = 0; i < Tokens / 2; ++i) acc[i] = part[i];
    });
    GroupWriter<Input>(gemm, {tile.expert, tile.first, count}, row, scales.of_lane(gemm.weights))
        .template write<Capacity / 8, true>(
            [&](int b_frag) { return fragment_of<Capacity>(acc, b_frag); });
  }
}

template <class Format, class Input, int Capacity>
__global__ __launch_bounds__(max_threads<Capacity>,
                             1) void grouped_wgmma_kernel(const __grid_constant__ GroupedGemm gemm,
                                                          WgmmaPlan plan) {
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

const void* wgmma_kernel_for(const KernelTypes& types, int capacity) {
  return kernel_for(types, [&]<class Format, class Input>() {
    return capacity > few_wgmma_tokens ? grouped_wgmma_kernel<Format, Input, many_wgmma_tokens>
                                       : grouped_wgmma_kernel<Format, Input, few_wgmma_tokens>;
  });
}

}  // namespace

void load_grouped_wgmma(int shared_bytes) {
  for (const Fp4Kind kind : {Fp4Kind::nvfp4, Fp4Kind::mxfp4}) {
    for (const DType type : {DType::bf16, DType::f16}) {
      for (const int capacity : {few_wgmma_tokens, many_wgmma_tokens}) {
        check_cuda(cudaFuncSetAttribute(wgmma_kernel_for({kind, type}, capacity),
                                        cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
                   "loading the grouped wgmma kernel");
      }
    }
  }
}

void launch_grouped_wgmma(const KernelTypes& types, const GroupedGemm& gemm, const WgmmaPlan& plan,
                          Stream stream) {
  std::array<void*, 2> arguments{const_cast<GroupedGemm*>(&gemm), const_cast<WgmmaPlan*>(&plan)};
  launch_gemm({.what = "launching the grouped wgmma kernel",
               .kernel = wgmma_kernel_for(types, plan.tokens),
               .blocks = dim3(plan.blocks),
               .threads = threads_of(plan.tokens, plan.panels),
               .shared_bytes = static_cast<std::size_t>(plan.shared_bytes())},
              arguments, /*dependent=*/true, stream);
}

}  // namespace perclock::internal::experts
