// The kernel for up to 16 tokens. A block takes a panel, and its warps share K. Weights go from
// DRAM straight to registers, and many warps hide the wait: on an H200 that beat staging them in
// shared memory, by either kind of asynchronous copy, and prefetching them into L2.

#include "base/cuda/runtime.hpp"
#include "formats/scale_grid.hpp"
#include "kernels/gemm/epilogue.cuh"
#include "kernels/lossless/coded_reader.cuh"
#include "kernels/lossless/fused.hpp"
#include "kernels/lossless/plain_reader.cuh"
#include "kernels/ptx/mma.cuh"

namespace perclock::internal::lossless {
namespace {

using Product = ProductOf<Weights>;

constexpr int row_halves = lane_rows / 2;  // an MMA takes two of a lane's rows

// A warp's shared memory holds its table, and afterwards its sums.
__host__ __device__ constexpr int warp_vectors(int octets) { return octets * row_halves * lanes; }
static_assert(sizeof(float4) * warp_vectors(1) >= sizeof(std::uint32_t) * table_codes);

// As many as the kernel's registers allow. With more than 20, two octets of sums would pass 48 KiB.
__host__ __device__ constexpr int resident_warps(DType type, int octets, bool is_ragged) {
  if (is_ragged) return 16;
  if (octets > 1) return 20;
  return type == DType::bf16 ? 24 : 32;
}

/// Reads the columns of x that go with a reader's strips. Those beyond K are zeros.
template <class Reader, int Octets, bool Ragged>
class TokenReader {
 public:
  using Tile = array<array<Words<4>, Octets>, 2>;

  __device__ TokenReader(const Product& product, int depth, int stride)
      : stride_(stride * tile_columns), octet_stride_(8 * product.x_stride) {
    const int column = depth * tile_columns + Reader::column_of(0);
    const int token = own_lane() / 4;
    x_ = static_cast<const std::uint16_t*>(product.x) + token * product.x_stride + column;
    columns_left_ = token < product.tokens ? product.weights.columns - column : 0;
    has_second_ = token + 8 < product.tokens;
  }

  __device__ Tile load() {
    Tile tile{};
#pragma unroll
    for (int i = 0; i < 2 * Octets; ++i) {
      const int column = Reader::column_of(i % 2) - Reader::column_of(0);
      const std::uint16_t* const from = x_ + i / 2 * octet_stride_ + column;
      if (column >= columns_left_ || (i >= 2 && !has_second_)) continue;
      tile[i % 2][i / 2] =
          Ragged ? load_eight(from, columns_left_ - column, read_half)
                 : cuda::std::bit_cast<Words<4>>(__ldg(reinterpret_cast<const uint4*>(from)));
    }
    x_ += stride_;
    columns_left_ -= stride_;
    return tile;
  }

 private:
  int stride_;
  std::int64_t octet_stride_;
  const std::uint16_t* x_;
  int columns_left_;
  bool has_second_;
};

// The order of K within a tile is permuted, alike in both operands.
template <class Input, int Octets>
__device__ void multiply(array<Fragment, std::size_t{row_halves} * Octets>& sums,
                         const Strip& strip, const array<Words<4>, Octets>& x) {
#pragma unroll
  for (int i = 0; i < 2 * row_halves; ++i) {
    const int word = i / row_halves * 2;
    const int row = i % row_halves * 2;
    Words<4> a{strip[row][word], strip[row + 1][word], strip[row][word + 1],
               strip[row + 1][word + 1]};
    if constexpr (std::is_same_v<Input, __half>) {
#pragma unroll
      for (std::uint32_t& pair : a) pair = as_f16_pair(pair);
    }
#pragma unroll
    for (int octet = 0; octet < Octets; ++octet)
      ptx::mma<Input>(sums[i % row_halves * Octets + octet], a,
                      {x[octet][word], x[octet][word + 1]});
  }
}

template <DType Type, class Reader, class Input, int Octets, bool Ragged, bool Loads>
__global__ __launch_bounds__(lanes* resident_warps(Type, Octets, Ragged),
                             1) void lossless_kernel(const __grid_constant__ Product product) {
  constexpr int fragments = row_halves * Octets;
  extern __shared__ float4 parts[];  // NOLINT(modernize-avoid-c-arrays): [warp][fragment][lane]
  __shared__ array<ColumnFinish, tile_rows> finish;

  const int warp = own_warp();
  const int warps = static_cast<int>(blockDim.x / lanes);
  const int panel = static_cast<int>(blockIdx.x);
  const unsigned first_part = threadIdx.x / lanes * warp_vectors(Octets);
  float4* const own_parts = &parts[first_part];

  Reader reader(product.weights, panel, warp, warps, own_parts);
  TokenReader<Reader, Octets, Ragged> tokens(product, warp, warps);
  auto tile = reader.load_first();
  auto x = tokens.load();
  if (warp == 0) finish[own_lane()] = fetch_finish(product, panel * tile_rows + own_lane());
  reader.prepare(tile);

  array<Fragment, fragments> sums{};
#pragma unroll 1
  for (int depth = warp;;) {
    reader.decode(
        tile, [&](int half, const Strip& strip) { multiply<Input, Octets>(sums, strip, x[half]); });
    depth += warps;
    if (depth >= product.weights.depth) break;
    if constexpr (Loads) {
      tile = reader.load_next();
    } else {
      Reader::stir(tile);
    }
    x = tokens.load();
  }

  __syncwarp();
#pragma unroll
  for (int i = 0; i < fragments; ++i) {
    const float even = reader.factor(i / Octets * 2);
    const float odd = reader.factor(i / Octets * 2 + 1);
    own_parts[i * lanes + own_lane()] = {sums[i][0] * even, sums[i][1] * even, sums[i][2] * odd,
                                         sums[i][3] * odd};
  }
  __syncthreads();
  for (int i = warp; i < fragments; i += warps) {
    const int row = i / Octets * (tile_rows / row_halves);
    TileWriter(product, 0, panel * tile_rows + row, &finish[row])
        .write(i % Octets, add_up(&parts[i * lanes + own_lane()], warps, warp_vectors(Octets)));
  }
}

struct Kernel {
  void (*function)(Product);
  int octets;
  int resident_warps;
};

template <DType Type, class Input, bool Coded, int Octets, bool Ragged = false,
          Knockout Without = Knockout::none>
Kernel kernel() {
  constexpr bool defers = Type == DType::e4m3 && std::is_same_v<Input, __nv_bfloat16>;
  using Reader =
      std::conditional_t<Coded, CodedReader<Type, defers, Without>, PlainReader<Type, Ragged>>;
  return {lossless_kernel<Type, Reader, Input, Octets, Ragged, Without != Knockout::loads>, Octets,
          resident_warps(Type, Octets, Ragged)};
}

bool is_ragged(const Product& product) {
  return product.weights.is_ragged() || product.weights.columns % 8 != 0 ||
         product.x_stride % 8 != 0;
}

template <DType Type, class Input, bool Coded>
Kernel sized_kernel(const Product& product) {
  if (is_ragged(product)) return kernel<Type, Input, Coded, 2, true>();
  return product.tokens > 8 ? kernel<Type, Input, Coded, 2>() : kernel<Type, Input, Coded, 1>();
}

template <DType Type, class Input>
Kernel whole_kernel(const Product& product) {
  return product.weights.is_coded() ? sized_kernel<Type, Input, true>(product)
                                    : sized_kernel<Type, Input, false>(product);
}

template <DType Type>
Kernel kernel_for_bf16(const Product& product, Knockout without) {
  using Input = __nv_bfloat16;
  switch (without) {
    case Knockout::loads: return kernel<Type, Input, true, 1, false, Knockout::loads>();
    case Knockout::exceptions: return kernel<Type, Input, true, 1, false, Knockout::exceptions>();
    case Knockout::conflicts: return kernel<Type, Input, true, 1, false, Knockout::conflicts>();
    case Knockout::decoding: return kernel<Type, Input, true, 1, false, Knockout::decoding>();
    case Knockout::none: break;
  }
  return whole_kernel<Type, Input>(product);
}

Kernel kernel_for(const Product& product, Knockout without) {
  if (product.x_type == DType::f16) return whole_kernel<DType::e4m3, __half>(product);
  return product.weights.type == DType::bf16 ? kernel_for_bf16<DType::bf16>(product, without)
                                             : kernel_for_bf16<DType::e4m3>(product, without);
}

}  // namespace

int plan_warps(int panels, int depth, int sms, int resident_warps) {
  // If all blocks can be resident at once, they share DRAM until the end. But with under three
  // warps each, too few loads are in flight, and then three blocks fill an SM.
  const auto room = static_cast<int>(resident_warps / divide_up(panels, sms));
  const std::size_t trips = divide_up(depth, room >= 3 ? room : resident_warps / 3);
  return static_cast<int>(divide_up(depth, trips));
}

void launch_fused(const Product& product, int sms, Knockout without, Stream stream) {
  const Weights& weights = product.weights;
  const Kernel kernel = kernel_for(product, without);
  const auto panels = static_cast<int>(divide_up(weights.rows, tile_rows));
  const int warps = plan_warps(panels, weights.depth, sms, kernel.resident_warps);
  const std::size_t shared_bytes = sizeof(float4) * warp_vectors(kernel.octets) * warps;
  kernel.function<<<panels, lanes * warps, shared_bytes, stream>>>(product);
  check_cuda(cudaGetLastError(), "launching the lossless kernel");
}

}  // namespace perclock::internal::lossless
