#pragma once

#include <cstdint>

namespace perclock::internal::ptx {

/// One lop3. With two immediates, the compiler would emit two instructions.
__device__ inline std::uint32_t mask_and_set(std::uint32_t word, std::uint32_t mask,
                                             std::uint32_t bits) {
  asm("lop3.b32 %0, %0, %1, %2, (0xF0 & 0xCC) | 0xAA;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
}

}  // namespace perclock::internal::ptx
