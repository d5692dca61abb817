// The kernel for few tokens, on any card. Weights go from DRAM straight to registers, and many
// warps hide the wait. A lane takes whole steps of two rows, so the 16 values of a token that it
// needs lie side by side. The order of K within a tile is thus permuted, alike in both operands.

#include "kernels/nvfp4/epilogue.cuh"
#include "kernels/nvfp4/sm80_mma.hpp"
#include "kernels/nvfp4/unpack.cuh"
#include "kernels/ptx/mma.cuh"
#include "runtime/cuda_error.hpp"

namespace perclock::internal {
namespace {

using namespace packed;
using cuda::std::array;

// The four lanes of a pair of rows take four steps at a time, so a tile has two halves.
constexpr int half_steps = tile_steps / 2;

// Zeros where x has none.
__device__ Words<8> load_token(const Product& product, int token, int column) {
  if (token >= product.tokens || column >= product.weights.columns) return {};
  const auto* const from = reinterpret_cast<const uint4*>(
      static_cast<const std::uint16_t*>(product.x) + token * product.x_stride + column);
  return cuda::std::bit_cast<Words<8>>(array{__ldg(from), __ldg(from + 1)});
}

// What a lane holds of half a slab.
template <int Tiles, int Octets>
struct Half {
  array<StepShare, Tiles> weights;
  array<Words<8>, Octets> x;
};

template <int Tiles, int Octets>
__device__ Half<Tiles, Octets> load_half(const Product& product, const std::byte* tiles,
                                         int first_token, int depth, int half) {
  const int row_pair = static_cast<int>(threadIdx.x % 32 / 4);
  const int step = static_cast<int>(threadIdx.x % 4) + half * half_steps;
  Half<Tiles, Octets> loaded;
#pragma unroll
  for (int tile = 0; tile < Tiles; ++tile, tiles += tile_bytes)
    loaded.weights[tile] = load_step(tiles, row_pair, step);
#pragma unroll
  for (int octet = 0; octet < Octets; ++octet)
    loaded.x[octet] = load_token(product, first_token + 8 * octet + row_pair,
                                 depth * tile_columns + step * step_columns);
  return loaded;
}

template <class Input, int Tiles, int Octets>
__device__ void multiply(array<Fragment, std::size_t{Tiles} * Octets>& sums,
                         const Half<Tiles, Octets>& half) {
  const int step = static_cast<int>(threadIdx.x % 4);
#pragma unroll
  for (int i = 0; i < 4 * Tiles; ++i) {
    const int quarter = i / Tiles;
    const StepShare& share = half.weights[i % Tiles];
    const Words<4> a = unpack<Input>(share.codes[quarter], share.scales, step);
#pragma unroll
    for (int octet = 0; octet < Octets; ++octet)
      ptx::mma<Input>(sums[i % Tiles * Octets + octet], a,
                      {half.x[octet][quarter], half.x[octet][quarter + 4]});
  }
}

template <class Input, int Tiles, int Octets>
__global__ __launch_bounds__(32 * MmaPlan::most_warps,
                             MmaPlan::resident_warps(8 * Octets) /
                                 MmaPlan::most_warps) void mma_kernel(Product product) {
  constexpr int rows = Tiles * tile_rows;
  constexpr int fragments = Tiles * Octets;
  static_assert(panel_rows % rows == 0, "a block's tiles lie in one slab");
  static_assert(rows <= 32, "one warp fetches the finish");
  extern __shared__ float4 parts[];  // NOLINT(modernize-avoid-c-arrays): [warp][fragment][lane]
  __shared__ array<ColumnFinish, rows> finish;

  const int lane = static_cast<int>(threadIdx.x % 32);
  const int warp = static_cast<int>(threadIdx.x / 32);
  const int warps = static_cast<int>(blockDim.x / 32);
  const int first_row = static_cast<int>(blockIdx.x) * rows;
  const int first_token = static_cast<int>(blockIdx.y) * 8 * Octets;
  const int stride = warps * slab_bytes;

  array<Fragment, fragments> sums{};
  const std::byte* tiles = product.weights.tile(first_row, warp);
  for (int depth = warp; depth < product.weights.depth(); depth += warps, tiles += stride) {
    const auto first = load_half<Tiles, Octets>(product, tiles, first_token, depth, 0);
    const auto second = load_half<Tiles, Octets>(product, tiles, first_token, depth, 1);
    // Only the widest shape at the most warps has enough in flight without this.
    if ((Tiles == 1 || Octets > 1) && depth + warps < product.weights.depth())
      ptx::prefetch_lines(tiles + stride, Tiles * tile_bytes);
    if (depth == 0 && lane < rows) finish[lane] = fetch_finish(product, first_row + lane);
    multiply<Input>(sums, first);
    multiply<Input>(sums, second);
  }

#pragma unroll
  for (int i = 0; i < fragments; ++i)
    parts[(warp * fragments + i) * 32 + lane] = cuda::std::bit_cast<float4>(sums[i]);
  __syncthreads();
  for (int i = warp; i < fragments; i += warps) {
    const int row = i / Octets * tile_rows;
    TileWriter(product, first_token, first_row + row, &finish[row])
        .write(i % Octets, add_up(&parts[i * 32 + lane], warps, fragments * 32));
  }
}

template <class Input>
auto kernel_for(const MmaPlan& plan) {
  if (plan.tokens == 8)
    return plan.rows == tile_rows ? mma_kernel<Input, 1, 1> : mma_kernel<Input, 2, 1>;
  return plan.tokens == 16 ? mma_kernel<Input, 2, 2> : mma_kernel<Input, 2, 4>;
}

}  // namespace

void launch_mma(const Product& product, const MmaPlan& plan, Stream stream) {
  const auto kernel =
      product.x_type == DType::f16 ? kernel_for<__half>(plan) : kernel_for<__nv_bfloat16>(plan);
  const dim3 blocks(divide_up(product.weights.rows, plan.rows),
                    divide_up(product.tokens, plan.tokens));
  const std::size_t shared_bytes = sizeof(float) * plan.warps * plan.tokens * plan.rows;
  kernel<<<blocks, 32 * plan.warps, shared_bytes, stream>>>(product);
  check_cuda(cudaGetLastError(), "launching the mma kernel");
}

}  // namespace perclock::internal
