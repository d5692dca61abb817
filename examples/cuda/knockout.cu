// An ablation study: where do a decoder's cycles go? One kernel is built whole, and with its loads,
// its table lookups or both removed. In a step, one warp decodes 32 words of four 8-bit codes.

#include <cuda_runtime.h>

#include <cstdint>
#include <cstdio>
#include <iostream>
#include <perclock/perclock.hpp>
#include <stdexcept>

namespace {

constexpr int threads = 256;
constexpr int blocks = 8192;
constexpr int steps_per_warp = 32;
constexpr std::uint32_t words = blocks * threads * steps_per_warp;

__device__ std::uint32_t scrambled(std::uint32_t x) {
  x *= 0x9E3779B1U;
  return (x ^ x >> 15U) * 0x85EBCA77U;
}

__global__ void fill(std::uint32_t* codes) {
  const std::uint32_t i = blockIdx.x * threads + threadIdx.x;
  codes[i] = scrambled(i);
}

// A part that is knocked out is replaced by a little arithmetic. Otherwise the compiler would
// remove whatever depends on it, too.
template <bool Loads, bool Lookups>
__global__ void decode(const std::uint32_t* codes, float* sums) {
  __shared__ float table[threads];  // NOLINT(modernize-avoid-c-arrays)
  table[threadIdx.x] = static_cast<float>(threadIdx.x) / threads;
  __syncthreads();

  float sum = 0;
#pragma unroll 8
  for (std::uint32_t step = 0; step < steps_per_warp; ++step) {
    const std::uint32_t i = (blockIdx.x * steps_per_warp + step) * threads + threadIdx.x;
    const std::uint32_t word = Loads ? codes[i] : scrambled(i);
    for (std::uint32_t shift = 0; shift < 32; shift += 8) {
      const std::uint32_t code = word >> shift & 0xFFU;
      sum += Lookups ? table[code] : __uint_as_float(0x3F800000U | code);
    }
  }
  sums[blockIdx.x * threads + threadIdx.x] = sum;
}

template <bool Loads, bool Lookups>
perclock::Case variant(const char* name, const std::uint32_t* codes, float* sums) {
  perclock::Case result{name, [=](cudaStream_t stream) {
                          decode<Loads, Lookups><<<blocks, threads, 0, stream>>>(codes, sums);
                        }};
  result.units = words / 32;
  result.outputs = {{sums, perclock::DType::f32, {blocks, threads}}};
  return result;
}

template <class T>
T* allocate(std::size_t count) {
  T* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, count * sizeof(T));
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
  return memory;
}

}  // namespace

int main() try {
  auto* const codes = allocate<std::uint32_t>(words);
  auto* const sums = allocate<float>(words / steps_per_warp);
  fill<<<words / threads, threads>>>(codes);

  perclock::Options options;
  options.regime = perclock::RegimeChoice::interleaved;
  const perclock::Result result = perclock::compare(
      {variant<true, true>("whole", codes, sums), variant<false, true>("no loads", codes, sums),
       variant<true, false>("no lookups", codes, sums),
       variant<false, false>("neither", codes, sums)},
      options);

  std::cout << result << "\nSM cycles per step\n";
  for (const perclock::Measurement& each : result.measurements()) {
    if (!each.cycles_per_unit) continue;
    std::printf("  %-12s %6.2f\n", each.name.c_str(), each.cycles_per_unit->value);
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
