// The grouped lossless GEMM on mma.sync: for unsorted slots on any GPU, and for sorted ones without
// wgmma. A block takes a panel for one group.

#include "kernels/gemm/launch.hpp"
#include "kernels/lossless/fused.hpp"
#include "kernels/lossless/mma_loop.cuh"
#include "kernels/moe/epilogue.cuh"
#include "kernels/moe/lossless/kinds.cuh"
#include "kernels/moe/routing.cuh"
#include "kernels/ptx/grid.cuh"

namespace perclock::internal::experts {
namespace {

static_assert(mma_rows == lossless::tile_rows);

// Keeps DRAM busy while the first GEMM ends.
__device__ void prefetch_first_tile(const lossless::Weights& weights, int panel, int warp) {
  ptx::prefetch_l2(weights.tile(panel * mma_rows, warp), weights.slab_bytes());
  if (warp > 0) return;
  ptx::prefetch_l2(reinterpret_cast<const std::byte*>(weights.table), 4 * lossless::table_words);
  ptx::prefetch_l2(
      reinterpret_cast<const std::byte*>(weights.starts + std::ptrdiff_t{panel} * weights.k_tiles),
      4 * weights.k_tiles);
}

template <lossless::Kind Of, class Input, int BFrags>
__global__ __launch_bounds__(32 * lossless::resident_warps(Of, BFrags),
                             1) void grouped_lossless_kernel(const __grid_constant__ LosslessGemm
                                                                 gemm,
                                                             const Routing routing) {
  using Reader = lossless::CodedReaderOf<Of, Input>;
  using Tokens = lossless::TokenReader<Reader, BFrags, /*Scalar=*/false, /*IsDependent=*/true>;
  extern __shared__ float4 partials[];  // NOLINT(modernize-avoid-c-arrays)
  const int warp = lossless::warp_id();
  const auto panel = static_cast<int>(blockIdx.x);
  const auto index = static_cast<int>(blockIdx.y);
  const bool is_sorted = gemm.groups != nullptr;
  Group group{is_sorted ? -1 : expert_of(routing, index), index, 1};
  if (group.expert >= 0 && !gemm.activates)
    prefetch_first_tile(gemm.weights.of(group.expert), panel, warp);
  ptx::wait_for_previous_grid();
  ptx::launch_next_grid();
  if (is_sorted && index < gemm.counters->groups) group = gemm.groups[index];
  if (group.expert < 0) return;

  lossless::FusedParams params{.weights = gemm.weights.of(group.expert)};
  const int first = is_sorted || !gemm.activates ? group.first : index / routing.top_k;
  params.x = gemm.in.data + first * gemm.in.stride;
  params.x_stride = gemm.in.stride;
  params.tokens = group.count;
  lossless::multiply_panel<Of, Reader, Tokens, Input, BFrags>(params, panel, 0, warp, partials,
                                                              [] {});
  reduce_and_write<Input, BFrags>(gemm, group, panel * mma_rows, partials);
}

}  // namespace

void launch_grouped_mma(const KernelTypes& types, const LosslessGemm& gemm, const Routing& routing,
                        const MmaGrid& grid, Stream stream) {
  const void* const kernel = lossless_kernel_for(types, [&]<lossless::Kind Of, class Input>() {
    return grid.capacity == few_mma_tokens
               ? grouped_lossless_kernel<Of, Input, few_mma_tokens / 8>
               : grouped_lossless_kernel<Of, Input, many_mma_tokens / 8>;
  });
  std::array<void*, 2> arguments{const_cast<LosslessGemm*>(&gemm), const_cast<Routing*>(&routing)};
  launch_gemm({.what = "launching the grouped lossless kernel",
               .kernel = kernel,
               .blocks = dim3(gemm.weights.first.panels(), grid.groups),
               .threads = 32 * grid.warps,
               .shared_bytes = sizeof(float) * grid.warps * grid.capacity * mma_rows},
              arguments, /*dependent=*/gemm.groups != nullptr || !gemm.activates, stream);
}

}  // namespace perclock::internal::experts
