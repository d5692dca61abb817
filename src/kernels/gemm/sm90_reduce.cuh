#pragma once

// How the wgmma kernel adds up the pieces of an output tile: within a cluster through distributed
// shared memory, and in stream-K through the workspace. Both add in a fixed order.

#include "kernels/gemm/sm90_block.cuh"
#include "kernels/ptx/cluster.cuh"
#include "kernels/ptx/grid.cuh"

namespace perclock::internal::wgmma_loop {

// Every working warp calls this. With a dedicated buffer, they already arrived in the prologue.
template <int Tokens>
__device__ void wait_for_reduce_buffers(const Cta& cta) {
  if (!WgmmaPlan::has_reduce_buffer(Tokens)) {
    ptx::named_barrier_sync(mainloop_done, cta.plan.working_threads());
    ptx::cluster_arrive();
  }
  ptx::cluster_wait();
}

// The split-K reduction. Accumulator fragments are assigned round-robin to the cluster's blocks.
// The owner's same warp and lane reduces each one, from a buffer laid out as [slot][sender][lane].
// A slot holds every sender's partial sums of one fragment.
template <int Tokens>
__device__ void reduce_split_k(const Accumulators<Tokens>& acc, const Cta& cta, int warp,
                               const TileWriter& writer) {
  constexpr int b_frags = Tokens / 8;
  constexpr int fragment_bytes = WgmmaPlan::fragment_bytes;
  const int split = cta.plan.split;
  const int rank = ptx::cluster_rank();
  const int first_owner = warp * b_frags % split;
  const int slot_bytes = split * fragment_bytes;
  const int first_slot =
      cta.stage_offset(WgmmaPlan::has_reduce_buffer(Tokens) ? cta.plan.stages : 0) +
      warp * b_frags / split * slot_bytes + static_cast<int>(threadIdx.x % 32 * sizeof(AccFrag));
  wait_for_reduce_buffers<Tokens>(cta);

  int owner = first_owner;
  int offset = first_slot + rank * fragment_bytes;
#pragma unroll
  for (int b_frag = 0; b_frag < b_frags; ++b_frag) {
    const AccFrag fragment = fragment_of<Tokens>(acc, b_frag);
    if (owner == rank) {
      ptx::st_shared_v4(cta.smem + offset, cuda::std::bit_cast<Words<4>>(fragment));
    } else {
      ptx::st_async(owner, cta.smem + offset, fragment, cta.reduce_barrier());
    }
    if (++owner < split) continue;
    owner = 0;
    offset += slot_bytes;
  }

  // Every warp waits, since a block must not exit while remote stores to it are in flight.
  ptx::mbarrier_wait(cta.reduce_barrier(), 0);
  constexpr int at_once = b_frags >= 8 ? 4 : 1;  // to overlap the latencies
  constexpr int senders_at_once = at_once == 1 ? 4 : 2;
  const int skipped = rank < first_owner ? 1 : 0;
  offset = first_slot + skipped * slot_bytes;
#pragma unroll 1
  for (int first = rank - first_owner + skipped * split; first < b_frags;
       first += at_once * split, offset += at_once * slot_bytes) {
    Accumulators<8 * at_once> sums{};
#pragma unroll senders_at_once
    for (int sender = 0; sender < split; ++sender) {
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        const int slot = offset + (first + i * split < b_frags ? i * slot_bytes : 0);
        add_fragment<8 * at_once>(sums, i, cta.smem + slot + sender * fragment_bytes);
      }
    }
#pragma unroll
    for (int i = 0; i < at_once; ++i) {
      const int b_frag = first + i * split;
      writer.write(b_frag, fragment_of<8 * at_once>(sums, i), b_frag < b_frags);
    }
  }
}

// In stream-K, a block's partial sums wait in the workspace for the higher block that finishes the
// tile. A block waits only for lower ones. Like CUB's scan, this assumes that the GPU starts blocks
// in order, and then needs only one of them to be resident.
template <int Tokens, int Boxes>
class Partials {
 public:
  __device__ Partials(std::byte* workspace, const Cta& cta)
      : cta_(cta),
        block_bytes_(cta.plan.partial_bytes()),
        own_(workspace + blockIdx.x * block_bytes_),
        stage_parts_(cta.plan.stage_bytes() / part_bytes) {}

  __device__ void send(const Accumulators<Tokens>& acc, int warp) const {
    auto* to = reinterpret_cast<float4*>(sums(0) + fragment_offset<Tokens>(warp, 0));
#pragma unroll
    for (int b_frag = 0; b_frag < b_frags; ++b_frag, to += 32)
      ptx::st_global_cg(to, cuda::std::bit_cast<float4>(fragment_of<Tokens>(acc, b_frag)));
    ptx::mbarrier_arrive(cta_.sent());
  }

  // The producer puts the peers' sums in the pipeline after the last k-tile, as many parts to a
  // stage as fit. So sums that are ready in time arrive while the consumers still multiply.
  __device__ void fetch(PipelineState state, int peers) const {
    if (peers == 0) return;
    ptx::mbarrier_wait(cta_.reduce_barrier(), 0);
    ptx::fence_global_for_tma();
    for_each_stage(state, peers, [&](int below, int first_part) {
      const int bytes = min(stage_parts_, parts() - first_part) * part_bytes;
      ptx::tma_load_bulk(cta_.begin_filling(state, bytes), sums(below) + first_part * part_bytes,
                         bytes, cta_.full(state.stage));
    });
  }

  // These are the block's last stages. Were `state` carried on, ptxas would move it out of the
  // uniform registers in the main loop too.
  __device__ void add_to(Accumulators<Tokens>& acc, PipelineState state, int warp,
                         int peers) const {
    for_each_stage(state, peers, [&](int /*below*/, int first_part) {
      ptx::mbarrier_wait(cta_.full(state.stage), state.parity);
      const int place = warp - first_part * part_warps;
      if (place >= 0 && place < stage_parts_ * part_warps) {
        const std::uint32_t stage = cta_.smem + cta_.stage_offset(state.stage);
#pragma unroll
        for (int b_frag = 0; b_frag < b_frags; ++b_frag)
          add_fragment<Tokens>(acc, b_frag, stage + fragment_offset<Tokens>(place, b_frag));
        ptx::fence_shared_for_tma();
      }
      ptx::mbarrier_arrive(cta_.empty(state.stage));
    });
  }

  // A fence or a poll takes a microsecond while DRAM is busy, so the flags have a warp of their
  // own. The workspace may hold anything, and clearing it first would cost a launch. So "ready" is
  // a value that no other data has, and its reader clears it.
  __device__ void exchange_flags(const Schedule& schedule) const {
    constexpr std::uint64_t ready = 0xC7A1'5E93'6B0D'F428;
    ptx::wait_for_previous_grid();
    for (Pieces pieces(schedule, static_cast<int>(blockIdx.x)); !pieces.is_done();) {
      const Piece piece = pieces.next();
      if (!schedule.ends_tile(piece)) {
        ptx::mbarrier_wait(cta_.sent(), 0);
        if (lane() == 0) ptx::st_release(flag(0), ready);
      } else if (const int peers = schedule.peers_of(piece); peers > 0) {
        for (int below = 1 + lane(); below <= peers; below += 32) {
          while (ptx::ld_acquire(flag(below)) != ready) {
          }
          *flag(below) = 0;
        }
        __syncwarp();
        if (lane() == 0) ptx::mbarrier_arrive(cta_.reduce_barrier());
      }
    }
  }

 private:
  static constexpr int b_frags = Tokens / 8;

  // A *part* is the sums of as many warps as any stage holds.
  static constexpr int part_warps = 2 * Boxes;
  static constexpr int part_bytes = part_warps * b_frags * WgmmaPlan::fragment_bytes;
  static_assert(part_bytes <= Boxes * box_bytes<Tokens>);

  __device__ int parts() const { return cta_.plan.panels * (slab_tiles / part_warps); }

  template <class Action>
  __device__ void for_each_stage(PipelineState& state, int peers, const Action& action) const {
#pragma unroll 1
    for (int below = 1; below <= peers; ++below) {
#pragma unroll 1
      for (int part = 0; part < parts(); part += stage_parts_) {
        action(below, part);
        state.advance(cta_.plan.stages);
      }
    }
  }

  __device__ static int lane() { return static_cast<int>(threadIdx.x % 32); }

  __device__ std::uint64_t* flag(int below) const {
    return reinterpret_cast<std::uint64_t*>(own_ - below * block_bytes_);
  }
  __device__ std::byte* sums(int below) const {
    return own_ - below * block_bytes_ + WgmmaPlan::flag_bytes;
  }

  const Cta& cta_;
  std::ptrdiff_t block_bytes_;
  std::byte* own_;
  int stage_parts_;
};

}  // namespace perclock::internal::wgmma_loop
