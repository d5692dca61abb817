#pragma once

// The warp-specialized kernel for Hopper. One producer thread fills a multi-stage pipeline with TMA
// loads. Consumer warpgroups dequantize weights in registers, and wgmma reads x from shared memory.
// The pipeline runs on from one piece of a block's schedule into the next.
//
// A weight format supplies:
//   Weights, specialize(weights)   its view of them, and what of that is a constant
//   boxes, tile_bytes              a k-tile's boxes of x, and a warp's bytes of weights for them
//   slab_rows                      the rows whose k-tile is contiguous
//   scratch_bytes                  a warp's own shared memory
//   prefetch(weights)              a block's share of what lies outside the slabs
//   HalfTileReader                 which loads a lane's fragments, one box at a time
// With one box, the reader's tiles may `rescale` the accumulators first, and the reader at the end.

#include "kernels/gemm/sm90_reduce.cuh"
#include "kernels/ptx/wgmma.cuh"

namespace perclock::internal::wgmma_loop {

// A thread's, where warpgroups move them. A claim beyond what the block started with would hang.
template <int Tokens>
constexpr int consumer_registers = WgmmaPlan::max_panels(Tokens) == 2 ? 224 : 152;
constexpr int other_registers = 56;

template <int Tokens>
constexpr bool has_registers =
    128 * (WgmmaPlan::max_panels(Tokens) * consumer_registers<Tokens> + other_registers) <=
    65536 / WgmmaPlan::max_threads(Tokens) / 8 * 8 * WgmmaPlan::max_threads(Tokens);
static_assert(has_registers<192> && has_registers<256>);

template <class Format>
using ParamsOf = GemmParams<typename Format::Weights>;

// Makes constants of what the format fixes.
template <class Format>
__device__ void specialize(WgmmaPlan& plan) {
  plan.tile_bytes = Format::tile_bytes;
  plan.boxes = Format::boxes;
  plan.scratch_bytes = Format::scratch_bytes;
}

// Where a piece's output tile starts.
struct Origin {
  __device__ Origin(const Schedule& schedule, const WgmmaPlan& plan, const Piece& piece) {
    const TilePlace place = schedule.place_of(piece.tile);
    token = place.token_tile * plan.tokens;
    row = place.row_tile * plan.panels * panel_rows;
  }

  int token;
  int row;
};

__device__ inline void init_mbarriers(const Cta& cta) {
  const WgmmaPlan& plan = cta.plan;
#pragma unroll 1
  for (int stage = 0; stage < plan.stages; ++stage) {
    ptx::mbarrier_init(cta.full(stage), 1);
    ptx::mbarrier_init(cta.empty(stage), 32 * slab_tiles * plan.panels);
  }
  ptx::mbarrier_init(cta.reduce_barrier(), 1);
  ptx::mbarrier_init(cta.sent(), 32 * slab_tiles * plan.panels);
  ptx::mbarrier_init(cta.spare(), 32 * slab_tiles * plan.panels);
  ptx::fence_mbarrier_init();
}

// The same slab of consecutive panels.
__device__ inline void load_slabs(std::uint32_t to, const std::byte* slab, int panels,
                                  int slab_bytes, std::size_t panel_bytes, std::uint32_t full) {
#pragma unroll 1
  for (int panel = 0; panel < panels; ++panel)
    ptx::tma_load_bulk(to + panel * slab_bytes, slab + panel * panel_bytes, slab_bytes, full);
}

template <class Format, int Tokens>
__device__ void producer_mainloop(const ParamsOf<Format>& params, const CUtensorMap* x,
                                  const Schedule& schedule, const Cta& cta, std::byte* workspace) {
  constexpr int boxes = Format::boxes;
  const auto& weights = params.weights;
  const int slab_bytes = weights.slab_bytes();
  const std::size_t panel_bytes = weights.panel_bytes();
  PipelineState state;
  Piece piece;
  for (Pieces pieces(schedule, static_cast<int>(blockIdx.x)); !pieces.is_done();) {
    piece = pieces.next();
    const Origin origin(schedule, cta.plan, piece);
    // The last tile may have fewer panels. The missing panels' accumulators are never stored.
    const int panels = min(cta.plan.panels * (panel_rows / Format::slab_rows),
                           weights.panels() - origin.row / Format::slab_rows);
    const std::byte* slab = weights.tile(origin.row, piece.first_k_tile);
    ptx::wait_for_previous_grid();
#pragma unroll 1
    for (int i = 0; i < piece.k_tiles; ++i, slab += slab_bytes, state.advance(cta.plan.stages)) {
      const std::uint32_t full = cta.full(state.stage);
      const std::uint32_t stage =
          cta.begin_filling(state, boxes * box_bytes<Tokens> + panels * slab_bytes);
      load_slabs(stage + boxes * box_bytes<Tokens>, slab, panels, slab_bytes, panel_bytes, full);
#pragma unroll
      for (int box = 0; box < boxes; ++box) {
        ptx::tma_load_2d(stage + box * box_bytes<Tokens>, x,
                         ((piece.first_k_tile + i) * boxes + box) * box_columns, origin.token,
                         full);
      }
    }
  }
  // The next kernel then fetches its weights while this one drains its pipeline.
  ptx::launch_next_grid();
  if (cta.plan.split == 1 && schedule.ends_tile(piece))
    Partials<Tokens, Format::boxes>(workspace, cta).fetch(state, schedule.peers_of(piece));
}

// Keeps DRAM busy while the kernel before this one ends. A warp fetches the slabs that it begins.
template <class Weights>
__device__ void prefetch_weights(const Weights& weights, const Schedule& schedule,
                                 const WgmmaPlan& plan, int warp) {
  Pieces pieces(schedule, static_cast<int>(blockIdx.x));
  for (int left = plan.prefetched_slabs; left > 0 && !pieces.is_done();) {
    const Piece piece = pieces.next();
    const int row = Origin(schedule, plan, piece).row + warp * tile_rows;
    const int slabs = min(left, piece.k_tiles);
    if (row < weights.rows)
      ptx::tma_prefetch_l2(weights.tile(row, piece.first_k_tile), slabs * weights.slab_bytes());
    left -= slabs;
  }
}

template <class Part, class Sums>
__device__ void rescale(const Part& part, Sums& acc) {
  if constexpr (requires { part.rescale(acc); }) part.rescale(acc);
}

// Dequantizes half a tile while the previous wgmmas run, and then issues its own.
template <class Input, int Tokens, class HalfTile>
__device__ void multiply(Accumulators<Tokens>& acc, const HalfTile& half, std::uint64_t x) {
  rescale(half, acc);
  array<Words<4>, half_steps> a;
#pragma unroll
  for (int i = 0; i < half_steps; ++i) a[i] = half.template fragment<Input>(i);
  ptx::wgmma_fence();
#pragma unroll
  for (int i = 0; i < half_steps; ++i)
    ptx::wgmma<Input>(acc, a[i], ptx::advance_descriptor(x, i * step_columns * 2));
  ptx::wgmma_commit();
}

// Up to 64 tokens this loop is bound by its instructions: eight more have cost 5% to 10%.
//
// With `Drains`, no wgmma runs on into the next k-tile, and other warpgroups must fill that gap.
// A k-tile of one box needs that, or its fragments would overwrite those in use. So does a kernel
// with several of these loops: ptxas never reuses the registers of such a wgmma.
template <class Format, class Input, int Tokens, bool Drains = Format::boxes == 1>
__device__ void consumer_mainloop(Accumulators<Tokens>& acc, PipelineState& state, const Cta& cta,
                                  typename Format::HalfTileReader& reader, int k_tiles) {
  constexpr bool has_second = Format::boxes == 2;
  constexpr bool loads_ahead = has_second && Tokens <= 64;
  std::uint32_t last_empty = cta.spare();
  // If a path around the loop joined it before the last wait, ptxas would serialize the wgmmas.
  do {
    const std::uint32_t stage = cta.smem + cta.stage_offset(state.stage);
    const std::uint64_t x = ptx::make_smem_descriptor(stage);
    ptx::mbarrier_wait(cta.full(state.stage), state.parity);
    const auto first = reader.load(stage, 0);
    typename Format::HalfTile second{};
    if (loads_ahead) second = reader.load(stage, 1);
    multiply<Input, Tokens>(acc, first, x);
    // Release the previous stage, whose wgmmas are only now known to be complete. Every lane
    // arrives: that is free, and racecheck needs it to see that their reads are complete.
    if (!Drains) {
      ptx::wgmma_wait<1>();
      ptx::mbarrier_arrive(last_empty);
    }
    if (has_second && !loads_ahead) second = reader.load(stage, 1);
    if (has_second)
      multiply<Input, Tokens>(acc, second, ptx::advance_descriptor(x, box_bytes<Tokens>));
    ptx::wgmma_wait<Drains ? 0 : 1>();
    last_empty = cta.empty(state.stage);
    if (Drains) ptx::mbarrier_arrive(last_empty);
    state.advance(cta.plan.stages);
  } while (--k_tiles > 0);
  if (!Drains) ptx::wgmma_wait<0>();
  ptx::fence_accumulators(acc);
  if (!Drains) ptx::mbarrier_arrive(last_empty);
  rescale(reader, acc);
}

// For k-tiles of one box, where too few warpgroups fill each other's gaps: the next k-tile's loads
// run while the wgmmas drain. With three or more warpgroups that is slower.
template <class Format, class Input, int Tokens>
__device__ void consumer_mainloop_ahead(Accumulators<Tokens>& acc, PipelineState& state,
                                        const Cta& cta, typename Format::HalfTileReader& reader,
                                        int k_tiles) {
  const auto load = [&] {
    ptx::mbarrier_wait(cta.full(state.stage), state.parity);
    return reader.load(cta.smem + cta.stage_offset(state.stage), 0);
  };
  auto tile = load();
  do {
    multiply<Input, Tokens>(acc, tile,
                            ptx::make_smem_descriptor(cta.smem + cta.stage_offset(state.stage)));
    const std::uint32_t empty = cta.empty(state.stage);
    state.advance(cta.plan.stages);
    if (--k_tiles > 0) tile = load();
    ptx::wgmma_wait<0>();
    ptx::mbarrier_arrive(empty);
  } while (k_tiles > 0);
  ptx::fence_accumulators(acc);
  rescale(reader, acc);
}

template <class Format, int Tokens>
__device__ void run_producer(const ParamsOf<Format>& params, const CUtensorMap* x,
                             const Schedule& schedule, const Cta& cta, std::byte* workspace) {
  const int split = cta.plan.split;
  if (ptx::elect_one()) {
    Format::prefetch(params.weights);
    ptx::prefetch_tensormap(x);
    init_mbarriers(cta);
  }
  __syncwarp();
  ptx::named_barrier_arrive(mbarriers_ready, cta.plan.working_threads());
  if (split > 1 && WgmmaPlan::has_reduce_buffer(Tokens)) ptx::cluster_arrive();
  if (ptx::elect_one()) {
    producer_mainloop<Format, Tokens>(params, x, schedule, cta, workspace);
    if (split > 1) {
      const int owned = (cta.plan.fragments() - ptx::cluster_rank() + split - 1) / split;
      ptx::mbarrier_arrive_expect_tx(cta.reduce_barrier(),
                                     owned * (split - 1) * WgmmaPlan::fragment_bytes);
    }
  }
  __syncwarp();
  if (split > 1) wait_for_reduce_buffers<Tokens>(cta);
}

template <class Format, class Input, int Tokens>
__device__ void run_consumer(const ParamsOf<Format>& params, const Schedule& schedule,
                             const Cta& cta, int warp, std::byte* workspace) {
  if (warp % (Format::slab_rows / tile_rows) == 0 && ptx::elect_one())
    prefetch_weights(params.weights, schedule, cta.plan, warp);
  __syncwarp();
  if (WgmmaPlan::has_reduce_buffer(Tokens) && cta.plan.split > 1) ptx::cluster_arrive();
  ptx::named_barrier_sync(mbarriers_ready, cta.plan.working_threads());

  PipelineState state;
  for (Pieces pieces(schedule, static_cast<int>(blockIdx.x)); !pieces.is_done();) {
    const Piece piece = pieces.next();
    const Origin origin(schedule, cta.plan, piece);
    const int row = origin.row + warp * tile_rows;
    ptx::wait_for_previous_grid();
    const TileScales scales(params, row);
    Accumulators<Tokens> acc{};
    typename Format::HalfTileReader reader(
        params.weights,
        {Format::boxes * box_bytes<Tokens>, warp, row, piece.first_k_tile, piece.k_tiles,
         cta.smem + cta.plan.scratch_offset() + warp * Format::scratch_bytes});
    if constexpr (Format::boxes == 1 && WgmmaPlan::max_panels(Tokens) == 2) {
      consumer_mainloop_ahead<Format, Input, Tokens>(acc, state, cta, reader, piece.k_tiles);
    } else {
      consumer_mainloop<Format, Input, Tokens>(acc, state, cta, reader, piece.k_tiles);
    }
    if (cta.plan.split > 1) {
      reduce_split_k<Tokens>(acc, cta, warp,
                             TileWriter(params, origin.token, row, scales.of_lane(params)));
      return;
    }
    if (piece.k_tiles < schedule.k_tiles) {
      const Partials<Tokens, Format::boxes> partials(workspace, cta);
      if (!schedule.ends_tile(piece)) {
        partials.send(acc, warp);
        continue;
      }
      partials.add_to(acc, state, warp, schedule.peers_of(piece));
    }
    const TileWriter writer(params, origin.token, row, scales.of_lane(params));
    writer.write_all(acc);
  }
}

template <class Format, class Input, int Tokens>
__global__ __launch_bounds__(WgmmaPlan::max_threads(Tokens),
                             1) void wgmma_kernel(const __grid_constant__ CUtensorMap x,
                                                  ParamsOf<Format> params, WgmmaPlan plan,
                                                  const __grid_constant__ Schedule schedule,
                                                  std::byte* workspace) {
  extern __shared__ __align__(1024) std::byte smem[];  // NOLINT(modernize-avoid-c-arrays)
  Format::specialize(params.weights);
  specialize<Format>(plan);
  plan.tokens = Tokens;
  const Cta cta{.plan = plan, .smem = ptx::shared_address_in_register(smem)};
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);  // now warp-uniform
  if (warp < slab_tiles * plan.panels) {
    if constexpr (WgmmaPlan::moves_registers(Tokens))
      ptx::claim_registers<consumer_registers<Tokens>>();
    run_consumer<Format, Input, Tokens>(params, schedule, cta, warp, workspace);
  } else {
    if constexpr (WgmmaPlan::moves_registers(Tokens)) ptx::release_registers<other_registers>();
    if (warp == slab_tiles * plan.panels) {
      run_producer<Format, Tokens>(params, &x, schedule, cta, workspace);
    } else if (32 * warp < plan.working_threads()) {
      ptx::named_barrier_sync(mbarriers_ready, plan.working_threads());
      Partials<Tokens, Format::boxes>(workspace, cta).exchange_flags(schedule);
    }
  }
}

template <class Format, class Input, int... Tokens>
const void* kernel_among(int tokens) {
  const void* found = nullptr;
  ((found = tokens == Tokens ? reinterpret_cast<const void*>(wgmma_kernel<Format, Input, Tokens>)
                             : found),
   ...);
  return found;
}

// Of an FP4 format.
template <class Format>
const void* kernel_for(DType x_type, int tokens) {
  if (x_type == DType::f16) return kernel_among<Format, __half, 8, 16, 32, 64, 128, 256>(tokens);
  return kernel_among<Format, __nv_bfloat16, 8, 16, 32, 64, 128, 256>(tokens);
}

}  // namespace perclock::internal::wgmma_loop
