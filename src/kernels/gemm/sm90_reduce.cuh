#pragma once

// How the wgmma kernel adds up the pieces of an output tile: within a cluster through distributed
// shared memory, and in stream-K through the workspace. Both add in a fixed order.

#include "kernels/gemm/sm90_block.cuh"
#include "kernels/ptx/cluster.cuh"
#include "kernels/ptx/grid.cuh"
#include "kernels/ptx/tma.cuh"

namespace perclock::internal::wgmma_loop {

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
  const int rank = ptx::cluster_rank();
  const int first_owner = warp * b_frags % split;
  const int slot_bytes = split * fragment_bytes;
  const int first_slot =
      cta.stage_offset(WgmmaPlan::has_reduce_buffer(Tokens) ? cta.plan.stages : 0) +
      warp * b_frags / split * slot_bytes + static_cast<int>(threadIdx.x % 32 * sizeof(AccFrag));
  wait_for_reduce_buffers<Tokens>();

  int owner = first_owner;
  int offset = first_slot + rank * fragment_bytes;
#pragma unroll
  for (int b_frag = 0; b_frag < b_frags; ++b_frag) {
    const AccFrag fragment = fragment_of<Tokens>(acc, b_frag);
    if (owner == rank) {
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
  for (int b_frag = rank - first_owner; b_frag < b_frags; b_frag += split, offset += slot_bytes) {
    if (b_frag >= 0)
      writer.write(b_frag,
                   reduce_partials(reinterpret_cast<const float4*>(smem + offset), split, 32));
  }
}

// In stream-K, a block's partial sums wait in the workspace for the higher block that finishes the
// tile. A block waits only for lower ones. Like CUB's scan, this assumes that the GPU starts blocks
// in order, and then needs only one of them to be resident.
template <int Tokens>
class Partials {
 public:
  __device__ Partials(std::byte* workspace, const Cta& cta, int warp)
      : cta_(cta),
        block_bytes_(cta.plan.partial_bytes()),
        own_(workspace + blockIdx.x * block_bytes_),
        first_(warp * b_frags * 32 + lane()) {}

  __device__ void send(const Accumulators<Tokens>& acc) const {
#pragma unroll
    for (int b_frag = 0; b_frag < b_frags; ++b_frag)
      ptx::st_global_cg(sums(0, b_frag),
                        cuda::std::bit_cast<float4>(fragment_of<Tokens>(acc, b_frag)));
    ptx::mbarrier_arrive(cta_.sent());
  }

  __device__ void add_to(Accumulators<Tokens>& acc, int peers) const {
    ptx::mbarrier_wait(cta_.reduce_barrier(), 0);
    constexpr int at_once = b_frags <= 2 ? 4 / b_frags : 1;
#pragma unroll 1
    for (int first = 1; first <= peers; first += at_once) {
#pragma unroll
      for (int i = 0; i < at_once * b_frags; ++i) {
        const int below = first + i / b_frags;
        const int b_frag = i % b_frags;
        const float4 part = i < b_frags || below <= peers ? __ldcg(sums(below, b_frag)) : float4{};
        acc[4 * b_frag] += part.x;
        acc[4 * b_frag + 1] += part.y;
        acc[4 * b_frag + 2] += part.z;
        acc[4 * b_frag + 3] += part.w;
      }
    }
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

  __device__ static int lane() { return static_cast<int>(threadIdx.x % 32); }

  __device__ std::uint64_t* flag(int below) const {
    return reinterpret_cast<std::uint64_t*>(own_ - below * block_bytes_);
  }
  __device__ float4* sums(int below, int b_frag) const {
    return reinterpret_cast<float4*>(own_ - below * block_bytes_ + WgmmaPlan::flag_bytes) +
           (first_ + 32 * b_frag);
  }

  const Cta& cta_;
  std::ptrdiff_t block_bytes_;
  std::byte* own_;
  int first_;
};

}  // namespace perclock::internal::wgmma_loop
