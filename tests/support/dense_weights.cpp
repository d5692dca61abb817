#include "support/dense_weights.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "formats/scalar.hpp"
#include "support/checked_product.hpp"

namespace perclock::internal {
namespace {

std::uint32_t draw(DType type, Fill fill, std::int64_t row, std::int64_t column,
                   std::mt19937& random) {
  const bool is_fp8 = type == DType::e4m3;
  const auto stored = [&](double value) {
    return encode(type, is_fp8 ? std::clamp(110 * value, -448.0, 448.0) : value / 50);
  };
  switch (fill) {
    case Fill::heavy_tails:
      return stored(std::ldexp(std::student_t_distribution(2.0)(random),
                               -static_cast<int>(3 + row % 4 + column % 2)));
    case Fill::half_zeros:
      if (random() % 2 == 0) return stored(random() % 2 == 0 ? 0.0 : -0.0);
      break;
    case Fill::zeros: return 0;
    case Fill::random_bits: return random();
    case Fill::finite_bits: {
      const std::uint32_t bits = random();
      const std::uint32_t unsound = is_fp8 ? 0x7F : 0x7F80;
      return (bits & unsound) == unsound ? bits ^ (is_fp8 ? 1 : 0x80) : bits;
    }
    case Fill::patches: {
      const std::int64_t patch = (row / 32 * 5 + column / 64) % 47;
      if (patch == 1) return draw(type, Fill::finite_bits, row, column, random);
      if (row % 64 == 7) return stored(std::normal_distribution(0.0, 0x1p-11)(random));
      if (patch == 5) return draw(type, Fill::heavy_tails, 0, column, random);
      if (patch % 8 == 2 && row % 7 == 0) return draw(type, Fill::heavy_tails, 0, column, random);
      break;
    }
    case Fill::integers: return encode(type, static_cast<double>(random() % 9) - 4);
    case Fill::gaussian: break;
  }
  return stored(std::normal_distribution()(random));
}

}  // namespace

void DenseWeights::set(std::int64_t row, std::int64_t column, std::uint32_t bits) {
  const std::size_t at = bytes_of(type, row * columns + column);
  bytes[at] = bits;
  if (type == DType::bf16) bytes[at + 1] = bits >> 8U;
}

std::vector<double> DenseWeights::values() const {
  std::vector<double> all(rows * columns);
  for (std::size_t i = 0; i < all.size(); ++i) {
    const std::size_t row = i / columns;
    const std::size_t scale =
        by_blocks ? row / 128 * ((columns + 127) / 128) + i % columns / 128 : row;
    all[i] =
        type == DType::e4m3
            ? e4m3_value(bytes[i]) * scales[scale]
            : std::bit_cast<float>(std::uint32_t{bytes[2 * i + 1]} << 24U | bytes[2 * i] << 16U);
  }
  return all;
}

Array DenseWeights::array() const {
  return {const_cast<std::uint8_t*>(bytes.data()), type, {rows, columns}};
}

perclock::lossless::PackOptions DenseWeights::options(bool compress) const {
  if (scales.empty()) return {.compress = compress};
  Array array{const_cast<float*>(scales.data()), DType::f32, {rows}};
  if (by_blocks) array.shape = {(rows + 127) / 128, (columns + 127) / 128};
  return {array, compress};
}

DenseWeights dense_weights(DType type, Fill fill, std::int64_t rows, std::int64_t columns,
                           std::mt19937& random) {
  DenseWeights weights{type, rows, columns,
                       std::vector<std::uint8_t>(bytes_of(type, rows * columns))};
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = 0; column < columns; ++column)
      weights.set(row, column, draw(type, fill, row, column, random));
    if (type != DType::e4m3) continue;
    weights.scales.push_back(fill == Fill::integers
                                 ? static_cast<float>(1 + row % 2)
                                 : std::uniform_real_distribution(-1e-3F, 3e-3F)(random));
  }
  return weights;
}

void draw_block_scales(DenseWeights& weights, std::mt19937& random, int binades) {
  weights.by_blocks = true;
  weights.scales.resize((weights.rows + 127) / 128 * ((weights.columns + 127) / 128));
  for (int i = 0; float& scale : weights.scales) {
    scale = std::ldexp(std::uniform_real_distribution(-1e-3F, 3e-3F)(random),
                       -static_cast<int>(random() % binades));
    if (++i % 7 == 0) scale = 0;
  }
}

DenseWeights every_pattern(DType type, std::mt19937& random) {
  constexpr std::int64_t side = 256;
  DenseWeights weights = dense_weights(type, Fill::gaussian, 32 * side, side, random);
  std::fill(weights.bytes.begin() + std::ssize(weights.bytes) / 8, weights.bytes.end(), 0);
  const std::int64_t patterns = type == DType::e4m3 ? side : side * side;
  for (std::int64_t i = 0; i < patterns; ++i) {
    // A row has one exponent of BF16, with both signs.
    weights.set(i / side, i % side,
                type == DType::e4m3 ? i : i / side << 7U | i % 128 | i / 128 % 2 << 15U);
    const std::int64_t place = i * (3 * side * side / patterns);
    weights.set(side + place / side, place % side, i);
  }
  return weights;
}

}  // namespace perclock::internal
