// The kernel for few tokens, on any card. Weights go from DRAM straight to registers, and many
// warps hide the wait. A lane takes whole steps of two rows, so the 16 values of a token that it
// needs lie side by side. The order of K within a tile is thus permuted, alike in both operands.

#include "base/cuda/runtime.hpp"
#include "kernels/gemm/epilogue.cuh"
#include "kernels/nvfp4/sm80_mma.hpp"
#include "kernels/nvfp4/unpack.cuh"
#include "kernels/ptx/mma.cuh"

namespace perclock::internal {
namespace {

using namespace packed;
using cuda::std::array;

// The four lanes of a pair of rows take four steps at a time, so a tile has two halves.
constexpr int half_steps = tile_steps / 2;

// What a lane holds of half a slab.
template <int Tiles, int Octets>
struct Half {
  array<StepShare, Tiles> weights;
  array<Words<8>, Octets> x;
};

// Where a lane reads. A warp may make only a trip or two, so each instruction here counts.
template <int Tiles, int Octets>
class Reader {
 public:
  __device__ Reader(const Product& product, int first_token, int first_row, int depth) {
    const auto row_pair = static_cast<int>(threadIdx.x % 32 / 4);
    const auto step = static_cast<int>(threadIdx.x % 4);
    const int column = depth * tile_columns + step * step_columns;
    columns_left_ = product.weights.columns - column;
    tile_ = product.weights.tile(first_row, depth);
    codes_ = codes_offset(row_pair, step);
    scales_ = scales_offset(row_pair, step);
#pragma unroll
    for (int octet = 0; octet < Octets; ++octet) {
      // The sums of a token that x lacks are never stored, so any token can stand in.
      const int token = min(first_token + 8 * octet + row_pair, product.tokens - 1);
      x_[octet] = static_cast<const std::uint16_t*>(product.x) + token * product.x_stride + column;
    }
  }

  __device__ array<Half<Tiles, Octets>, 2> load() const {
    array<Half<Tiles, Octets>, 2> halves{};
#pragma unroll
    for (int i = 0; i < 2 * Tiles; ++i) {
      const std::byte* const tile = tile_ + std::ptrdiff_t{tile_bytes} * (i % Tiles);
      const int step = i / Tiles * half_steps;
      halves[i / Tiles].weights[i % Tiles] =
          load_step(tile + codes_ + codes_offset(0, step),
                    tile + scales_ + (scales_offset(0, step) - scales_offset(0, 0)));
    }
#pragma unroll
    for (int i = 0; i < 2 * Octets; ++i) {
      const int column = i / Octets * half_steps * step_columns;
      const auto* const from = reinterpret_cast<const uint4*>(x_[i % Octets] + column);
      if (column < columns_left_)
        halves[i / Octets].x[i % Octets] =
            cuda::std::bit_cast<Words<8>>(array{__ldg(from), __ldg(from + 1)});
    }
    return halves;
  }

  __device__ void advance(int slabs) {
    tile_ += std::ptrdiff_t{slab_bytes} * slabs;
    columns_left_ -= slabs * tile_columns;
#pragma unroll
    for (auto& each : x_) each += std::ptrdiff_t{tile_columns} * slabs;
  }

  __device__ void prefetch() const { ptx::prefetch_lines(tile_, Tiles * tile_bytes); }

 private:
  const std::byte* tile_;
  int codes_;
  int scales_;
  int columns_left_;
  array<const std::uint16_t*, Octets> x_;
};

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
  __shared__ array<float, rows> column_scales;

  const int lane = static_cast<int>(threadIdx.x % 32);
  const int warp = static_cast<int>(threadIdx.x / 32);
  const int warps = static_cast<int>(blockDim.x / 32);
  const int first_row = static_cast<int>(blockIdx.x) * rows;
  const int first_token = static_cast<int>(blockIdx.y) * 8 * Octets;

  // These lie far from the block's weights, and come later. With few tokens a warp has too little
  // work to hide that, so it does not wait for them until the end.
  constexpr bool defers_scales = Octets == 1;
  const bool copies_scale = defers_scales && threadIdx.x < rows && product.column_scales != nullptr;
  if (copies_scale) {
    ptx::start_copy(&column_scales[lane],
                    product.column_scales + min(first_row + lane, product.weights.rows - 1));
  }

  array<Fragment, fragments> sums{};
  Reader<Tiles, Octets> reader(product, first_token, first_row, warp);
  for (int depth = warp; depth < product.weights.depth(); depth += warps) {
    const auto halves = reader.load();
    reader.advance(warps);
    // Only the widest shape at the most warps has enough in flight without this.
    if ((Tiles == 1 || Octets > 1) && depth + warps < product.weights.depth()) reader.prefetch();
    if (depth == 0 && lane < rows)
      finish[lane] = fetch_finish(product, first_row + lane, !defers_scales);
    multiply<Input>(sums, halves[0]);
    multiply<Input>(sums, halves[1]);
  }

#pragma unroll
  for (int i = 0; i < fragments; ++i)
    parts[(warp * fragments + i) * 32 + lane] = cuda::std::bit_cast<float4>(sums[i]);
  if (copies_scale) {
    ptx::wait_for_copies();
    finish[lane].scale *= column_scales[lane];
  }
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
