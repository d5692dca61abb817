#include <cuda/std/array>

#include "base/cuda/runtime.hpp"
#include "base/units.hpp"
#include "tools/peak/probes/memory_kernels.hpp"

namespace perclock::internal {
namespace {

constexpr int warp_size = 32;
constexpr int threads = warp_size * memory_probe_warps;
constexpr std::size_t loads_in_flight = stream_tile_bytes / sizeof(uint4) / threads;
static_assert(gather_chains * threads <= gather_entries);

__device__ std::int64_t now_ns() {
  std::int64_t time = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time)::"memory");
  return time;
}

__device__ void record(ClockSpan* spans, std::int64_t start, std::int64_t end) {
  if (threadIdx.x % warp_size == 0)
    spans[(blockIdx.x * blockDim.x + threadIdx.x) / warp_size] = {start, end};
}

__global__ void pattern_kernel(std::uint32_t* words, std::size_t count, std::uint32_t factor) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) words[i] = static_cast<std::uint32_t>(i) * factor;
}

__global__ __launch_bounds__(threads) void stream_kernel(const uint4* data, std::size_t tiles,
                                                         int passes, StreamOutputs outputs) {
  const std::int64_t start_ns = now_ns();
  const std::int64_t start = clock64();
  std::uint32_t sum = 0;
  for (int pass = 0; pass < passes; ++pass) {
    for (std::size_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      cuda::std::array<uint4, loads_in_flight> loaded;
#pragma unroll
      for (std::size_t i = 0; i < loads_in_flight; ++i)
        loaded[i] = __ldcg(data + (tile * loads_in_flight + i) * threads + threadIdx.x);
      for (const uint4& each : loaded) sum += each.x + each.y + each.z + each.w;
    }
    asm volatile("" ::: "memory");  // or one pass could stand for all
  }
  sum = __reduce_add_sync(~0U, sum);
  if (threadIdx.x % warp_size == 0) atomicAdd(outputs.sum, sum);
  record(outputs.cycles, start, clock64());
  record(outputs.nanoseconds, start_ns, now_ns());
}

template <int Chains>
__global__ __launch_bounds__(threads) void gather_kernel(const std::uint32_t* table, int steps,
                                                         ClockSpan* cycles, std::uint32_t* ends) {
  // An entry is an address as it stands, so that a step is one instruction.
  __shared__ cuda::std::array<std::uint32_t, gather_entries> entries;
  const auto base = static_cast<std::uint32_t>(__cvta_generic_to_shared(entries.data()));
  for (unsigned i = threadIdx.x; i < gather_entries; i += blockDim.x) entries[i] = base + table[i];
  cuda::std::array<std::uint32_t, Chains> places;
  for (int c = 0; c < Chains; ++c) places[c] = base + 4 * (threadIdx.x + c * blockDim.x);
  __syncthreads();

  const std::int64_t start = clock64();
#pragma unroll 16
  for (int step = 0; step < steps; ++step) {
    for (std::uint32_t& place : places)
      asm volatile("ld.volatile.shared.u32 %0, [%0];" : "+r"(place)::"memory");
  }
  record(cycles, start, clock64());
  if (blockIdx.x != 0 || threadIdx.x >= warp_size) return;
  for (int c = 0; c < Chains; ++c) ends[c * warp_size + threadIdx.x] = places[c] - base;
}

}  // namespace

void launch_pattern(std::uint32_t* words, std::size_t count, std::uint32_t factor) {
  pattern_kernel<<<static_cast<unsigned>(divide_up(count, threads)), threads>>>(words, count,
                                                                                factor);
  check_cuda(cudaGetLastError(), "filling a probe's buffer");
}

void launch_stream(int blocks, const std::uint32_t* words, std::size_t tiles, int passes,
                   StreamOutputs outputs) {
  stream_kernel<<<blocks, threads>>>(reinterpret_cast<const uint4*>(words), tiles, passes, outputs);
  check_cuda(cudaGetLastError(), "launching a probe");
}

void launch_gather(int blocks, int shared_bytes, bool lone_chain, const std::uint32_t* table,
                   int steps, ClockSpan* cycles, std::uint32_t* ends) {
  const auto kernel = lone_chain ? gather_kernel<1> : gather_kernel<gather_chains>;
  check_cuda(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
      "giving a probe its shared memory");
  kernel<<<blocks, lone_chain ? warp_size : threads, shared_bytes>>>(table, steps, cycles, ends);
  check_cuda(cudaGetLastError(), "launching a probe");
}

}  // namespace perclock::internal
