#include "formats/lossless/rows.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "formats/lossless/e4m3.hpp"
#include "formats/lossless/layout.hpp"

namespace perclock::internal::lossless {
namespace {

constexpr std::uint16_t magnitude_mask = 0x7FFF;
constexpr std::uint16_t binade = 0x80;

}  // namespace

void read_bits(const Matrix& matrix, std::size_t row, std::size_t column,
               std::span<std::uint16_t> out) {
  const std::int64_t first =
      static_cast<std::int64_t>(row) * matrix.row_stride + static_cast<std::int64_t>(column);
  const std::int64_t width = matrix.dtype == DType::bf16 ? 2 : 1;
  const std::uint8_t* const from = static_cast<const std::uint8_t*>(matrix.data) + first * width;
  if (width == 2) {
    std::memcpy(out.data(), from, out.size_bytes());
  } else {
    for (std::size_t i = 0; i < out.size(); ++i) out[i] = widen_e4m3(from[i]);
  }
  // A tile interleaves reads of 32 rows, which is more than the hardware prefetcher tracks.
  constexpr std::int64_t ahead = std::int64_t{4} * tile_columns;
  if (static_cast<std::int64_t>(column) + 2 * ahead > matrix.columns) return;
  for (std::int64_t line = 0; line < width; ++line)
    __builtin_prefetch(from + ahead * width + 64 * line);
}

float mean_exponent_of(const Matrix& matrix, std::size_t row) {
  constexpr std::size_t most_runs = 8;
  std::array<std::uint16_t, tile_columns> run;
  const auto columns = static_cast<std::size_t>(matrix.columns);
  const std::size_t step = std::max(run.size(), columns / most_runs);
  std::uint32_t sum = 0;
  std::uint32_t count = 0;
  for (std::size_t column = 0; column < columns; column += step) {
    const std::span bits = std::span(run).first(std::min(run.size(), columns - column));
    read_bits(matrix, row, column, bits);
    for (const std::uint16_t each : bits) {
      sum += each & magnitude_mask;
      count += static_cast<std::uint32_t>((each & magnitude_mask) != 0);
    }
  }
  const float mean_exponent =
      static_cast<float>(sum) / static_cast<float>(binade * std::max(count, 1U));
  // The kernel needs a shift that suits E4M3's range, even in a row of zeros or NaNs.
  return matrix.dtype == DType::e4m3 ? std::clamp(mean_exponent, 118.0F, 136.0F) : mean_exponent;
}

std::uint8_t shift_for(float mean_exponent, float shift_offset) {
  // Of the 31 binades that a pattern spans, this leaves about 8 above a row's typical weight.
  constexpr float target_exponent = 23;
  return static_cast<std::uint8_t>(
      std::clamp<float>(mean_exponent + shift_offset - target_exponent, 0, largest_shift));
}

bool shift_down(std::span<const std::uint16_t> bits, int shift, std::uint16_t* out) {
  const auto taken = static_cast<std::int16_t>(shift * binade);
  const auto least = static_cast<std::int16_t>(taken + binade);
  const auto most = static_cast<std::int16_t>(taken + 32 * binade - 1);
  std::int16_t lost = 0;
  // Branch-free signed 16-bit arithmetic, which vectorises on any CPU.
  for (std::size_t i = 0; i < bits.size(); ++i) {
    const auto magnitude = static_cast<std::int16_t>(bits[i] & magnitude_mask);
    const bool is_zero = magnitude == 0;
    lost = static_cast<std::int16_t>(
        lost | (is_zero ? 0 : magnitude ^ std::min(std::max(magnitude, least), most)));
    out[i] = bits[i] - (is_zero ? 0 : taken);
  }
  return lost == 0;
}

}  // namespace perclock::internal::lossless
