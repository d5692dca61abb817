#pragma once

// The warp-specialized kernel for Hopper. One producer thread fills a multi-stage pipeline with TMA
// loads. Consumer warpgroups dequantize weights in registers, and wgmma reads x from shared memory.
// Split-K across the cluster is reduced through distributed shared memory in a fixed order, so the
// kernel is deterministic and needs no workspace.
//
// At small M it is bound by dequantization, plus a fixed cost for the prologue and the reduction. A
// cluster cannot span GPCs, so some shapes leave SMs idle: 5120x17408 uses 108 of an H200's 132.

#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/sm90_wgmma.hpp"
#include "kernels/ptx/cluster.cuh"
#include "kernels/ptx/tma.cuh"
#include "kernels/ptx/wgmma.cuh"

namespace perclock::internal::wgmma_loop {

using namespace packed;
using cuda::std::array;
using ptx::Words;

constexpr int box_columns = WgmmaPlan::box_columns;
constexpr int box_steps = half_steps;
constexpr int boxes = tile_columns / box_columns;

template <int Tokens>
constexpr int box_bytes = Tokens * box_columns * 2;

// Named barriers.
constexpr int mbarriers_ready = 0;
constexpr int mainloop_done = 1;

// The start of a block's shared memory.
struct SharedHeader {
  array<std::uint64_t, WgmmaPlan::max_stages> full;
  array<std::uint64_t, WgmmaPlan::max_stages> empty;
  std::uint64_t reduce_barrier;
  array<ScaleBias, std::size_t{panel_rows} * WgmmaPlan::max_panels(8)> scale_bias;
};
static_assert(sizeof(SharedHeader) <= WgmmaPlan::header_bytes &&
              WgmmaPlan::header_bytes % 1024 == 0);

// A block's tile of the GEMM, and its shared-memory addresses.
struct Cta {
  WgmmaPlan plan;
  int rank;
  int first_token;
  int first_row;
  int first_k_tile;
  int k_tiles;  // zero or negative if the lower ranks cover all of K
  std::uint32_t smem;

  __device__ std::uint32_t full(int i) const {
    return smem + int{offsetof(SharedHeader, full)} + 8 * i;
  }
  __device__ std::uint32_t empty(int i) const {
    return smem + int{offsetof(SharedHeader, empty)} + 8 * i;
  }
  __device__ std::uint32_t reduce_barrier() const {
    return smem + offsetof(SharedHeader, reduce_barrier);
  }
  __device__ int stage_offset(int i) const {
    return WgmmaPlan::header_bytes + i * plan.stage_bytes();
  }
};

// A stage of the pipeline, and the phase parity of its mbarriers.
struct PipelineState {
  int stage = 0;
  std::uint32_t parity = 0;

  __device__ void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1U;
  }
};

__device__ inline void init_mbarriers(const Cta& cta) {
  const WgmmaPlan& plan = cta.plan;
#pragma unroll 1
  for (int stage = 0; stage < plan.stages; ++stage) {
    ptx::mbarrier_init(cta.full(stage), 1);
    ptx::mbarrier_init(cta.empty(stage), 32 * slab_tiles * plan.panels);
  }
  ptx::mbarrier_init(cta.reduce_barrier(), 1);
  ptx::fence_mbarrier_init();
}

template <int Tokens>
__device__ void producer_mainloop(const TileParams& params, const CUtensorMap* x, const Cta& cta) {
  // The last block may have fewer panels. The missing panels' accumulators are never stored.
  const int panels = min(cta.plan.panels, params.weights.panels() - cta.first_row / panel_rows);
  const int slab_bytes = params.weights.slab_bytes();
  const std::size_t panel_bytes = params.weights.panel_bytes();
  const std::byte* slab = params.weights.tile(cta.first_row, cta.first_k_tile);
  PipelineState state;
  for (int i = 0; i < cta.k_tiles; ++i, slab += slab_bytes, state.advance(cta.plan.stages)) {
    const std::uint32_t full = cta.full(state.stage);
    const std::uint32_t stage = cta.smem + cta.stage_offset(state.stage);
    if (i >= cta.plan.stages) ptx::mbarrier_wait(cta.empty(state.stage), state.parity ^ 1U);
    ptx::mbarrier_arrive_expect_tx(full, boxes * box_bytes<Tokens> + panels * slab_bytes);
#pragma unroll 1
    for (int panel = 0; panel < panels; ++panel)
      ptx::tma_load_bulk(stage + boxes * box_bytes<Tokens> + panel * slab_bytes,
                         slab + panel * panel_bytes, slab_bytes, full);
#pragma unroll
    for (int box = 0; box < boxes; ++box) {
      ptx::tma_load_2d(stage + box * box_bytes<Tokens>, x,
                       (cta.first_k_tile + i) * tile_columns + box * box_columns, cta.first_token,
                       full);
    }
  }
}

template <int Tokens>
using Accumulators = array<float, Tokens / 2>;

// Dequantizes a batch of k-steps while the previous wgmmas run, and then issues its own.
template <class Input, int Tokens, int Batch, class PackedBox>
__device__ void multiply(Accumulators<Tokens>& acc, const PackedBox& packed_box, std::uint64_t x,
                         int first) {
  array<Words<4>, Batch> a;
#pragma unroll
  for (int i = 0; i < Batch; ++i) a[i] = packed_box.template fragment<Input>(first + i);
  ptx::wgmma_fence();
#pragma unroll
  for (int i = 0; i < Batch; ++i)
    ptx::wgmma<Input>(acc, a[i], ptx::advance_descriptor(x, (first + i) * step_columns * 2));
  ptx::wgmma_commit();
  ptx::wgmma_wait<1>();
}

template <class Format, class Input, int Tokens>
__device__ void consumer_mainloop(Accumulators<Tokens>& acc, const Cta& cta, int warp) {
  // Without registers for two batches, ptxas would serialize the wgmmas.
  constexpr int batch = Tokens == 256 ? 1 : box_steps;
  constexpr bool loads_ahead = Tokens <= 64;
  using PackedBox = Format::HalfTile;
  PipelineState state;
  std::uint32_t last_empty = 0;
  // If this case joined the others before the last wait, ptxas would serialize the wgmmas.
  if (cta.k_tiles <= 0) return;
  for (int i = 0; i < cta.k_tiles; ++i, state.advance(cta.plan.stages)) {
    const std::uint32_t stage = cta.smem + cta.stage_offset(state.stage);
    const std::uint32_t tile = stage + boxes * box_bytes<Tokens> + warp * Format::tile_bytes;
    const std::uint64_t x = ptx::make_smem_descriptor(stage);
    ptx::mbarrier_wait(cta.full(state.stage), state.parity);
    array<PackedBox, boxes> packed_boxes{PackedBox(tile, 0)};
    if (loads_ahead) packed_boxes[1] = PackedBox(tile, 1);
#pragma unroll
    for (int step = 0; step < tile_steps; step += batch) {
      const int box = step / box_steps;
      if (!loads_ahead && step == box_steps) packed_boxes[1] = PackedBox(tile, 1);
      multiply<Input, Tokens, batch>(acc, packed_boxes[box],
                                     ptx::advance_descriptor(x, box * box_bytes<Tokens>),
                                     step % box_steps);
      // Release the previous stage, whose wgmmas are only now known to be complete. Every lane
      // arrives: that is free, and racecheck needs it to see that their reads are complete.
      if (step == 0 && i > 0) ptx::mbarrier_arrive(last_empty);
    }
    last_empty = cta.empty(state.stage);
  }
  ptx::wgmma_wait<0>();
  ptx::fence_accumulators(acc);
}

template <int Tokens>
__device__ AccFrag fragment_of(const Accumulators<Tokens>& acc, int b_frag) {
  return {acc[4 * b_frag], acc[4 * b_frag + 1], acc[4 * b_frag + 2], acc[4 * b_frag + 3]};
}

// Every warp calls this. With a dedicated buffer, they already arrived in the prologue.
template <int Tokens>
__device__ void wait_for_reduce_buffers() {
  if (!WgmmaPlan::has_reduce_buffer(Tokens)) {
    ptx::named_barrier_sync(mainloop_done);
    ptx::cluster_arrive();
  }
  ptx::cluster_wait();
}

// The split-K reduction. Accumulator fragments are assigned round-robin to the cluster's blocks.
// The owner's same warp and lane reduces each one, from a buffer laid out as [slot][sender][lane].
// A slot holds every sender's partial sums of one fragment.
template <int Tokens>
__device__ void reduce_split_k(const Accumulators<Tokens>& acc, const Cta& cta, int warp,
                               std::byte* smem, const TileWriter& writer) {
  constexpr int b_frags = Tokens / 8;
  constexpr int fragment_bytes = WgmmaPlan::fragment_bytes;
  const int split = cta.plan.split;
  const int first_owner = warp * b_frags % split;
  const int slot_bytes = split * fragment_bytes;
  const int first_slot =
      cta.stage_offset(WgmmaPlan::has_reduce_buffer(Tokens) ? cta.plan.stages : 0) +
      warp * b_frags / split * slot_bytes + static_cast<int>(threadIdx.x % 32 * sizeof(AccFrag));
  wait_for_reduce_buffers<Tokens>();

  int owner = first_owner;
  int offset = first_slot + cta.rank * fragment_bytes;
#pragma unroll
  for (int b_frag = 0; b_frag < b_frags; ++b_frag) {
    const AccFrag fragment = fragment_of<Tokens>(acc, b_frag);
    if (owner == cta.rank) {
      *reinterpret_cast<float4*>(smem + offset) = cuda::std::bit_cast<float4>(fragment);
    } else {
      ptx::st_async(owner, cta.smem + offset, fragment, cta.reduce_barrier());
    }
    if (++owner < split) continue;
    owner = 0;
    offset += slot_bytes;
  }

  // Every warp waits, since a block must not exit while remote stores to it are in flight.
  ptx::mbarrier_wait(cta.reduce_barrier(), 0);
  offset = first_slot;
  for (int b_frag = cta.rank - first_owner; b_frag < b_frags;
       b_frag += split, offset += slot_bytes) {
    if (b_frag >= 0)
      writer.write(b_frag,
                   reduce_partials(reinterpret_cast<const float4*>(smem + offset), split, 32));
  }
}

template <int Tokens>
__device__ void run_producer(const TileParams& params, const CUtensorMap* x, const Cta& cta) {
  const int split = cta.plan.split;
  if (ptx::elect_one()) {
    ptx::prefetch_tensormap(x);
    init_mbarriers(cta);
  }
  __syncwarp();
  ptx::named_barrier_arrive(mbarriers_ready);
  if (split > 1 && WgmmaPlan::has_reduce_buffer(Tokens)) ptx::cluster_arrive();
  if (ptx::elect_one()) {
    producer_mainloop<Tokens>(params, x, cta);
    const int owned = (cta.plan.fragments() - cta.rank + split - 1) / split;
    ptx::mbarrier_arrive_expect_tx(cta.reduce_barrier(),
                                   owned * (split - 1) * WgmmaPlan::fragment_bytes);
  }
  __syncwarp();
  if (split > 1) wait_for_reduce_buffers<Tokens>();
}

template <class Format, class Input, int Tokens>
__device__ void run_consumer(const TileParams& params, const Cta& cta, int warp, std::byte* smem) {
  const int lane = static_cast<int>(threadIdx.x % 32);
  const int row = cta.first_row + warp * tile_rows;
  // Prefetch into L2 while the producer initialises the mbarriers.
  if (row < params.weights.rows && cta.k_tiles > 0)
    ptx::prefetch_l2(params.weights.tile(row, cta.first_k_tile), Format::tile_bytes);
  if (WgmmaPlan::has_reduce_buffer(Tokens) && cta.plan.split > 1) ptx::cluster_arrive();
  ScaleBias* const scale_bias = reinterpret_cast<SharedHeader*>(smem)->scale_bias.data() +
                                static_cast<std::ptrdiff_t>(warp) * tile_rows;
  if (lane < tile_rows) scale_bias[lane] = load_scale_bias(params, row + lane);
  __syncwarp();
  ptx::named_barrier_sync(mbarriers_ready);

  Accumulators<Tokens> acc{};
  consumer_mainloop<Format, Input, Tokens>(acc, cta, warp);
  const TileWriter writer(params, cta.first_token, row, scale_bias);
  if (cta.plan.split > 1) {
    reduce_split_k<Tokens>(acc, cta, warp, smem, writer);
    return;
  }
#pragma unroll
  for (int b_frag = 0; b_frag < Tokens / 8; ++b_frag)
    writer.write(b_frag, fragment_of<Tokens>(acc, b_frag));
}

template <class Format, class Input, int Tokens>
__global__ __launch_bounds__(128 * WgmmaPlan::max_panels(Tokens) + 32,
                             1) void wgmma_kernel(const __grid_constant__ CUtensorMap x,
                                                  TileParams params, WgmmaPlan plan,
                                                  int k_tiles_per_cta) {
  extern __shared__ __align__(1024) std::byte smem[];  // NOLINT(modernize-avoid-c-arrays)
  params.weights.tile_bytes = Format::tile_bytes;
  const int rank = static_cast<int>(blockIdx.x);
  const Cta cta{.plan = {Tokens, plan.panels, plan.split, plan.stages, Format::tile_bytes},
                .rank = rank,
                .first_token = static_cast<int>(blockIdx.y) * Tokens,
                .first_row = static_cast<int>(blockIdx.z) * plan.panels * panel_rows,
                .first_k_tile = rank * k_tiles_per_cta,
                .k_tiles = min(k_tiles_per_cta, params.weights.k_tiles() - rank * k_tiles_per_cta),
                .smem = ptx::shared_address_in_register(smem)};
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);  // now warp-uniform
  if (warp == slab_tiles * plan.panels) {
    run_producer<Tokens>(params, &x, cta);
  } else {
    run_consumer<Format, Input, Tokens>(params, cta, warp, smem);
  }
}

template <class Format, class Input>
auto kernel_of(int tokens) {
  switch (tokens) {
    case 8: return wgmma_kernel<Format, Input, 8>;
    case 16: return wgmma_kernel<Format, Input, 16>;
    case 32: return wgmma_kernel<Format, Input, 32>;
    case 64: return wgmma_kernel<Format, Input, 64>;
    case 128: return wgmma_kernel<Format, Input, 128>;
    default: return wgmma_kernel<Format, Input, 256>;
  }
}

template <class Format>
const void* kernel_for(DType x_type, int tokens) {
  return reinterpret_cast<const void*>(x_type == DType::f16
                                           ? kernel_of<Format, __half>(tokens)
                                           : kernel_of<Format, __nv_bfloat16>(tokens));
}

}  // namespace perclock::internal::wgmma_loop
