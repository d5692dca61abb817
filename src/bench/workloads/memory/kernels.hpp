#pragma once

#include <cstddef>
#include <cstdint>

#include "perclock/types.hpp"

namespace perclock::internal {

/// Both kernels move words of this size, and take a multiple of it.
inline constexpr std::size_t memory_word_bytes = 16;

/// How many blocks a read of this size takes on the current GPU.
int read_blocks(std::size_t bytes);

/// Each block writes the sum, modulo 2^32, of the 32-bit words that it read.
void launch_read(Stream stream, const std::byte* data, std::size_t bytes, std::uint32_t* sums,
                 int blocks);

/// A kernel, not cudaMemcpy, whose copy engine would leave the SMs out of it.
void launch_copy(Stream stream, const std::byte* from, std::byte* to, std::size_t bytes);

}  // namespace perclock::internal
