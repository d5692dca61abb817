#pragma once

// Loads and stores that need inline PTX. 32-bit addresses are in shared memory.

#include <cstddef>
#include <cstdint>
#include <cuda/std/array>

namespace perclock::internal::ptx {

template <int Count>
using Words = cuda::std::array<std::uint32_t, Count>;

__device__ inline std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// For loops. Without the shuffle, the compiler re-reads a special register in every iteration.
__device__ inline std::uint32_t shared_address_in_register(const void* pointer) {
  return __shfl_sync(~0U, shared_address(pointer), 0);
}

/// For loops. Without the shuffle, the compiler computes the value again in every iteration.
__device__ inline std::uint32_t keep_in_register(std::uint32_t value) {
  return __shfl_xor_sync(~0U, value, 0);
}

/// Each lane passes a 16-byte row. Word i of lane l receives word l % 4 of row 8 i + l / 4.
__device__ inline Words<4> ldmatrix_x4(std::uint32_t row) {
  Words<4> words{};
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(row)
               : "memory");
  return words;
}

__device__ inline Words<4> ld_shared_v4(std::uint32_t address) {
  Words<4> words{};
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
  return words;
}

__device__ inline Words<2> ld_shared_v2(std::uint32_t address) {
  Words<2> words{};
  asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];"
               : "=r"(words[0]), "=r"(words[1])
               : "r"(address)
               : "memory");
  return words;
}

__device__ inline std::uint32_t ld_shared(std::uint32_t address) {
  std::uint32_t word = 0;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(address) : "memory");
  return word;
}

__device__ inline void st_shared_v4(std::uint32_t address, const Words<4>& words) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(words[0]),
               "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

__device__ inline void st_shared_v2(std::uint32_t address, const Words<2>& words) {
  asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(words[0]), "r"(words[1])
               : "memory");
}

/// Stores those of a word's halves that are wanted; together, where the address is aligned for it.
/// Given the same in C++, the compiler branches.
// NOLINTNEXTLINE(readability-non-const-parameter): the PTX writes there
__device__ inline void st_global_pair(std::uint16_t* to, std::uint32_t pair, bool both, bool first,
                                      bool second) {
  asm volatile(
      "{\n.reg .pred both, first, second;\n.reg .b16 low, high;\n"
      "setp.ne.s32 both, %2, 0;\nsetp.ne.s32 first, %3, 0;\nsetp.ne.s32 second, %4, 0;\n"
      "mov.b32 {low, high}, %1;\n"
      "@both st.global.b32 [%0], %1;\n"
      "@first st.global.b16 [%0], low;\n"
      "@second st.global.b16 [%0 + 2], high;\n}" ::"l"(to),
      "r"(pair), "r"(int{both}), "r"(int{first}), "r"(int{second})
      : "memory");
}

/// For data that is read only once, and so should not evict anything from L1.
__device__ inline Words<4> ld_global_nc_v4(const void* from) {
  Words<4> words{};
  asm volatile("ld.global.nc.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(from));
  return words;
}

/// The same, for data that the kernel before may have written while this one had begun.
__device__ inline Words<4> ld_global_v4(const void* from) {
  Words<4> words{};
  asm volatile("ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(from));
  return words;
}

__device__ inline Words<2> ld_global_v2(const void* from) {
  Words<2> words{};
  asm volatile("ld.global.v2.b32 {%0, %1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "l"(from));
  return words;
}

__device__ inline std::uint32_t ld_global_nc(const void* from) {
  std::uint32_t word = 0;
  asm volatile("ld.global.nc.L1::no_allocate.b32 %0, [%1];" : "=r"(word) : "l"(from));
  return word;
}

/// Also prefetches the surrounding 256 bytes into L2, since other warps will read them.
__device__ inline Words<4> ld_global_nc_v4_l2_256b(const void* from) {
  Words<4> words{};
  asm volatile("ld.global.nc.L1::no_allocate.L2::256B.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(from));
  return words;
}

/// Copies one word without using a register. It is complete after `cp_async_wait_all`.
__device__ inline void cp_async(float* to_shared, const float* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(shared_address(to_shared)),
               "l"(from));
}

__device__ inline void cp_async_wait_all() { asm volatile("cp.async.wait_all;" ::: "memory"); }

__device__ inline void prefetch_l1(const void* from) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(from));
}

/// Prefetches up to 4 KiB into L2, one cache line per lane.
__device__ inline void prefetch_l2(const std::byte* from, int bytes) {
  const int offset = static_cast<int>(threadIdx.x % 32) * 128;
  if (offset < bytes) asm volatile("prefetch.global.L2 [%0];" ::"l"(from + offset));
}

}  // namespace perclock::internal::ptx
