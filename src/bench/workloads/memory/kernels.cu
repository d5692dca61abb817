#include <algorithm>
#include <cuda/std/array>

#include "base/cuda/runtime.hpp"
#include "base/units.hpp"
#include "bench/workloads/memory/kernels.hpp"

namespace perclock::internal {
namespace {

constexpr int threads = 512;
constexpr int warp_size = 32;
constexpr int loads_in_flight = 4;
constexpr std::size_t tile_words = std::size_t{threads} * loads_in_flight;
static_assert(sizeof(uint4) == memory_word_bytes);

std::size_t tiles_of(std::size_t bytes) { return divide_up(bytes / memory_word_bytes, tile_words); }

// All of a thread's loads are issued before the first is used, which is what fills the memory bus.
__device__ auto load_tile(const uint4* __restrict__ data, std::size_t first, std::size_t words) {
  cuda::std::array<uint4, loads_in_flight> loaded;
#pragma unroll
  for (std::size_t i = 0; i < loads_in_flight; ++i) {
    const std::size_t index = first + i * threads;
    loaded[i] = index < words ? data[index] : uint4{};
  }
  return loaded;
}

__global__ __launch_bounds__(threads) void read_kernel(const uint4* __restrict__ data,
                                                       std::size_t words, std::uint32_t* sums) {
  std::uint32_t sum = 0;
  for (std::size_t first = blockIdx.x * tile_words + threadIdx.x; first < words;
       first += gridDim.x * tile_words) {
    for (const uint4& word : load_tile(data, first, words))
      sum += word.x + word.y + word.z + word.w;
  }

  __shared__ cuda::std::array<std::uint32_t, threads / warp_size> warp_sums;
  sum = __reduce_add_sync(~0U, sum);
  if (threadIdx.x % warp_size == 0) warp_sums[threadIdx.x / warp_size] = sum;
  __syncthreads();
  if (threadIdx.x >= warp_size) return;
  sum = __reduce_add_sync(~0U, threadIdx.x < threads / warp_size ? warp_sums[threadIdx.x] : 0);
  if (threadIdx.x == 0) sums[blockIdx.x] = sum;
}

__global__ __launch_bounds__(threads) void copy_kernel(const uint4* __restrict__ from,
                                                       uint4* __restrict__ to, std::size_t words) {
  const std::size_t first = blockIdx.x * tile_words + threadIdx.x;
  const auto loaded = load_tile(from, first, words);
#pragma unroll
  for (std::size_t i = 0; i < loads_in_flight; ++i) {
    if (first + i * threads < words) to[first + i * threads] = loaded[i];
  }
}

}  // namespace

int read_blocks(std::size_t bytes) {
  int per_sm = 0;
  check_cuda(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_sm, read_kernel, threads, 0),
             "sizing read");
  const int resident = per_sm * device_attribute(cudaDevAttrMultiProcessorCount);
  return static_cast<int>(std::min<std::size_t>(tiles_of(bytes), resident));
}

void launch_read(Stream stream, const std::byte* data, std::size_t bytes, std::uint32_t* sums,
                 int blocks) {
  read_kernel<<<blocks, threads, 0, stream>>>(reinterpret_cast<const uint4*>(data),
                                              bytes / memory_word_bytes, sums);
  check_cuda(cudaGetLastError(), "launching read");
}

void launch_copy(Stream stream, const std::byte* from, std::byte* to, std::size_t bytes) {
  copy_kernel<<<static_cast<unsigned>(tiles_of(bytes)), threads, 0, stream>>>(
      reinterpret_cast<const uint4*>(from), reinterpret_cast<uint4*>(to),
      bytes / memory_word_bytes);
  check_cuda(cudaGetLastError(), "launching copy");
}

}  // namespace perclock::internal
