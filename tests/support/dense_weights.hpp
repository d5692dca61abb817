#pragma once

// Matrices for the lossless format to pack.

#include <array>
#include <cstdint>
#include <random>
#include <vector>

#include "base/names.hpp"
#include "perclock/lossless.hpp"

namespace perclock::internal {

enum class Fill : std::uint8_t {
  gaussian,
  heavy_tails,  ///< Student's t with 2 degrees of freedom, under a scale for each row and column
  half_zeros,
  zeros,
  random_bits,
  finite_bits,
  patches,  ///< Gaussian, with patches of finite bits and of heavy tails, and tiny rows
  integers,
};
constexpr auto names(Fill /*tag*/) {
  return name_list("gaussian", "heavy_tails", "half_zeros", "zeros", "random_bits", "finite_bits",
                   "patches", "integers");
}
inline constexpr std::array all_fills{Fill::gaussian, Fill::heavy_tails, Fill::half_zeros,
                                      Fill::zeros,    Fill::random_bits, Fill::finite_bits,
                                      Fill::patches,  Fill::integers};

struct DenseWeights {
  DType type = DType::bf16;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::vector<std::uint8_t> bytes;
  std::vector<float> scales;  ///< for e4m3
  bool by_blocks = false;     ///< whether those are for blocks of 128×128, or for rows

  void set(std::int64_t row, std::int64_t column, std::uint32_t bits);
  std::vector<double> values() const;
  std::size_t stored_bytes() const { return bytes.size() + sizeof(float) * scales.size(); }

  // Views of the host's memory.
  Array array() const;
  perclock::lossless::PackOptions options(bool compress = true) const;
};

DenseWeights dense_weights(DType type, Fill fill, std::int64_t rows, std::int64_t columns,
                           std::mt19937& random);

/// Of both signs, and spread over so many binades. Every seventh is 0.
void draw_block_scales(DenseWeights& weights, std::mt19937& random, int binades = 13);

/// Every pattern of the type, in order, and then again scattered among Gaussian weights. Rows of
/// zeros follow, so that packing pays and the format must hold them all.
DenseWeights every_pattern(DType type, std::mt19937& random);

}  // namespace perclock::internal
