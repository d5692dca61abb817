#pragma once

#include <cstdint>

namespace perclock::internal::ptx {

/// One lop3. With two immediates, the compiler would emit two instructions.
__device__ inline std::uint32_t mask_and_set(std::uint32_t word, std::uint32_t mask,
                                             std::uint32_t bits) {
  asm("lop3.b32 %0, %0, %1, %2, (0xF0 & 0xCC) | 0xAA;" : "+r"(word) : "r"(mask), "r"(bits));
  return word;
}

/// In C++, the compiler would merge a shift with the rotation before it.
__device__ inline std::uint32_t mul_lo(std::uint32_t a, std::uint32_t b) {
  std::uint32_t product = 0;
  asm("mul.lo.u32 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  return product;
}

/// Within two units in the last place. C++'s division calls a function, which would serialize
/// wgmmas.
__device__ inline float div_full(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Unlike fminf and fmaxf, these two give NaN if either operand is one.

__device__ inline float min_nan(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

__device__ inline float max_nan(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

}  // namespace perclock::internal::ptx
