// The grouped FP4 GEMMs on mma.sync: for unsorted slots on any GPU, and for sorted ones without
// wgmma.

#include "kernels/gemm/launch.hpp"
#include "kernels/gemm/sm80_mma.cuh"
#include "kernels/moe/epilogue.cuh"
#include "kernels/moe/formats.cuh"
#include "kernels/moe/routing.cuh"

namespace perclock::internal::experts {
namespace {

using namespace mma_loop;

constexpr int tiles = mma_rows / tile_rows;

template <class Format>
__device__ TileParams params_of(const Fp4Gemm& gemm, int expert, int first, int count) {
  TileParams params{.weights = gemm.weights.of(expert)};
  params.weights.tile_bytes = Format::tile_bytes;
  params.x = gemm.in.data + first * gemm.in.stride;
  params.x_stride = gemm.in.stride;
  params.tokens = count;
  return params;
}

// A block takes 32 rows of the weights for one group. Its warps split K.
template <class Format, class Input, int BFrags>
__global__ __launch_bounds__(
    32 * MmaPlan::max_warps(8 * BFrags),
    MmaPlan::resident_warps(8 * BFrags) /
        MmaPlan::max_warps(8 *
                           BFrags)) void grouped_mma_kernel(const __grid_constant__ Fp4Gemm gemm,
                                                            const Routing routing) {
  constexpr int fragments = tiles * BFrags;
  extern __shared__ float4 partials[];  // NOLINT(modernize-avoid-c-arrays): [warp][fragment][lane]
  const auto lane = static_cast<int>(threadIdx.x % 32);
  const auto warp = static_cast<int>(threadIdx.x / 32);
  const auto warps = static_cast<int>(blockDim.x / 32);
  const auto index = static_cast<int>(blockIdx.y);
  const int first_row = static_cast<int>(blockIdx.x) * mma_rows;
  ptx::wait_for_previous_grid();
  ptx::launch_next_grid();

  const bool is_sorted = gemm.groups != nullptr;
  if (is_sorted && index >= gemm.counters->groups) return;
  const Group group = is_sorted ? gemm.groups[index] : Group{expert_of(routing, index), index, 1};
  if (group.expert < 0) return;
  const TileParams params = params_of<Format>(
      gemm, group.expert, is_sorted ? group.first : index / routing.top_k, group.count);
  Reader<Format, tiles, BFrags> reader(params, 0, first_row, warp);
  if (warp == 0 && lane < 2) {
    const std::size_t offset = lane == 0 ? gemm.weights.scales : gemm.weights.biases;
    ptx::prefetch_l1(params.weights.data + offset + first_row * sizeof(float));
  }
  array<AccFrag, fragments> acc{};
  mainloop<Input>(acc, reader, warp, warps, params.weights.k_tiles());

#pragma unroll
  for (int i = 0; i < fragments; ++i)
    partials[(warp * fragments + i) * 32 + lane] = cuda::std::bit_cast<float4>(acc[i]);
  __syncthreads();
  reduce_and_write<Input, BFrags>(gemm, group, first_row, partials);
}

// A block takes 16 rows of the weights for all of one token's slots.
template <class Format, class Input>
__global__ __launch_bounds__(32 * MmaPlan::max_warps(8),
                             2) void down_gemv_kernel(const __grid_constant__ Fp4Gemm gemm,
                                                      const Routing routing, const GemvGrid grid) {
  __shared__ array<float2, MmaPlan::max_warps(8) * tile_rows / 2> partials;  // [warp][row pair]
  const auto lane = static_cast<int>(threadIdx.x % 32);
  const auto warp = static_cast<int>(threadIdx.x / 32);
  const auto token = static_cast<int>(blockIdx.y);
  const int first_row = static_cast<int>(blockIdx.x) * tile_rows;
  const int part = warp % grid.split;
  ptx::launch_next_grid();

  float2 total{};
  for (int k = warp / grid.split; k < routing.top_k; k += grid.slots) {
    const int slot = token * routing.top_k + k;
    const float weight = weight_of(routing, slot);
    const int expert = expert_of(routing, slot);
    if (expert < 0) continue;
    const TileParams params = params_of<Format>(gemm, expert, slot, 1);
    const ExpertScales scales(gemm.weights, expert, first_row);
    Reader<Format, 1, 1> reader(params, 0, first_row, part);
    reader.prefetch();
    ptx::wait_for_previous_grid();
    array<AccFrag, 1> acc{};
    mainloop<Input>(acc, reader, part, grid.split, params.weights.k_tiles());
    RowScales rows = scales.of_lane(gemm.weights);
    if (part > 0) rows[0].bias = rows[1].bias = 0;
    const AccFrag sums = scaled(acc[0], rows);
    total = {fmaf(weight, sums[0], total.x), fmaf(weight, sums[2], total.y)};
  }

  ptx::wait_for_previous_grid();
  if (lane % 4 == 0) partials[warp * 8 + lane / 4] = total;
  __syncthreads();
  if (threadIdx.x >= 8) return;
  total = {};
#pragma unroll 8
  for (int i = 0; i < grid.slots * grid.split; ++i)
    total = {total.x + partials[i * 8 + lane].x, total.y + partials[i * 8 + lane].y};
  reinterpret_cast<std::uint32_t*>(gemm.out.data + token * gemm.out.stride + first_row)[lane] =
      round_pair(total.x, total.y, dtype_of<Input>);
}

}  // namespace

void launch_grouped_mma(const KernelTypes& types, const Fp4Gemm& gemm, const Routing& routing,
                        const MmaGrid& grid, Stream stream) {
  const void* const kernel = kernel_for(types, [&]<class Format, class Input>() {
    return grid.capacity == few_mma_tokens ? grouped_mma_kernel<Format, Input, few_mma_tokens / 8>
                                           : grouped_mma_kernel<Format, Input, many_mma_tokens / 8>;
  });
  std::array<void*, 2> arguments{const_cast<Fp4Gemm*>(&gemm), const_cast<Routing*>(&routing)};
  launch_gemm({.what = "launching the grouped mma kernel",
               .kernel = kernel,
               .blocks = dim3(ceil_div(gemm.weights.first.rows, mma_rows), grid.groups),
               .threads = 32 * grid.warps,
               .shared_bytes = sizeof(float) * grid.warps * grid.capacity * mma_rows},
              arguments, /*dependent=*/gemm.groups != nullptr, stream);
}

void launch_down_gemv(const KernelTypes& types, const Fp4Gemm& gemm, const Routing& routing,
                      const GemvGrid& grid, Stream stream) {
  const void* const kernel = kernel_for(
      types, [&]<class Format, class Input>() { return down_gemv_kernel<Format, Input>; });
  std::array<void*, 3> arguments{const_cast<Fp4Gemm*>(&gemm), const_cast<Routing*>(&routing),
                                 const_cast<GemvGrid*>(&grid)};
  launch_gemm({.what = "launching the experts' gemv kernel",
               .kernel = kernel,
               .blocks = dim3(gemm.weights.first.rows / tile_rows, routing.tokens),
               .threads = 32 * grid.slots * grid.split},
              arguments, /*dependent=*/true, stream);
}

}  // namespace perclock::internal::experts
