#pragma once

// Loads and stores that C++ cannot spell. Addresses of 32 bits are in shared memory.

#include <cstddef>
#include <cstdint>
#include <cuda/std/array>

namespace perclock::internal::ptx {

template <int Count>
using Words = cuda::std::array<std::uint32_t, Count>;

__device__ inline std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// The same, for use in a loop. Else the compiler reads a special register there for it each time.
__device__ inline std::uint32_t kept_shared_address(const void* pointer) {
  return __shfl_sync(~0U, shared_address(pointer), 0);
}

/// Each lane names a row of 16 bytes. Word i of lane l is then word l % 4 of row 8 i + l / 4.
__device__ inline Words<4> load_matrices(std::uint32_t row) {
  Words<4> words{};
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(row)
               : "memory");
  return words;
}

__device__ inline Words<2> load_two_words(std::uint32_t address) {
  Words<2> words{};
  asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
               : "=r"(words[0]), "=r"(words[1])
               : "r"(address)
               : "memory");
  return words;
}

__device__ inline std::uint32_t load_word(std::uint32_t address) {
  std::uint32_t word = 0;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(address) : "memory");
  return word;
}

__device__ inline void store_two_words(std::uint32_t address, const Words<2>& words) {
  asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(words[0]), "r"(words[1])
               : "memory");
}

/// 16 bytes that are read only once, and so must not push others out of L1.
__device__ inline Words<4> load_streaming(const void* from) {
  Words<4> words{};
  asm volatile("ld.global.nc.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(from));
  return words;
}

__device__ inline Words<2> load_two_streaming(const void* from) {
  Words<2> words{};
  asm volatile("ld.global.nc.L1::no_allocate.v2.b32 {%0, %1}, [%2];"
               : "=r"(words[0]), "=r"(words[1])
               : "l"(from));
  return words;
}

/// As `load_streaming`, and L2 fetches all 256 bytes around them, which other warps will want.
__device__ inline Words<4> load_streaming_with_neighbours(const void* from) {
  Words<4> words{};
  asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(from));
  return words;
}

/// Starts to copy a word, which takes no register. It has arrived after `wait_for_copies`.
__device__ inline void start_copy(float* to_shared, const float* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to_shared)),
               "l"(from));
}

__device__ inline void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Asks for the lines of up to 4 KiB to be brought into L2, one by each lane of a warp.
__device__ inline void prefetch_lines(const std::byte* from, int bytes) {
  const int offset = static_cast<int>(threadIdx.x % 32) * 128;
  if (offset < bytes) asm volatile("prefetch.global.L2 [%0];" ::"l"(from + offset));
}

}  // namespace perclock::internal::ptx
