#include "formats/lossless/rows.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "formats/lossless/e4m3.hpp"
#include "formats/lossless/layout.hpp"

namespace perclock::internal::lossless {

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
  std::array<std::uint16_t, tile_columns> run;
  const auto columns = static_cast<std::size_t>(matrix.columns);
  const std::size_t step = run_spacing(static_cast<int>(columns));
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
  return mean_exponent(matrix.dtype, sum, count);
}

bool shift_down(std::span<const std::uint16_t> bits, int shift, std::uint16_t* out) {
  std::int16_t lost = 0;
  for (std::size_t i = 0; i < bits.size(); ++i) out[i] = shifted_down(bits[i], shift, lost);
  return lost == 0;
}

void gather_quads(std::span<std::uint16_t> bits) {
  using Pairs = std::array<std::uint32_t, 8>;
  for (std::size_t first = 0; first + 16 <= bits.size(); first += 16) {
    Pairs pairs;
    std::memcpy(pairs.data(), &bits[first], sizeof pairs);
    pairs = {pairs[0], pairs[4], pairs[1], pairs[5], pairs[2], pairs[6], pairs[3], pairs[7]};
    std::memcpy(&bits[first], pairs.data(), sizeof pairs);
  }
}

}  // namespace perclock::internal::lossless
