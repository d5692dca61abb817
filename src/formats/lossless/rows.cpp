#include "formats/lossless/rows.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "formats/lossless/e4m3.hpp"
#include "formats/lossless/layout.hpp"

namespace perclock::internal::lossless {
namespace {

constexpr std::uint16_t size_mask = 0x7FFF;
constexpr std::uint16_t binade = 0x80;

const std::array<std::uint16_t, 256> widened = []() noexcept {
  std::array<std::uint16_t, 256> table{};
  for (std::size_t code = 0; code < table.size(); ++code) table[code] = widen_e4m3(code);
  return table;
}();

}  // namespace

void read_bits(const Matrix& matrix, std::size_t row, std::size_t column,
               std::span<std::uint16_t> out) {
  const std::int64_t first =
      static_cast<std::int64_t>(row) * matrix.row_stride + static_cast<std::int64_t>(column);
  const auto* const bytes = static_cast<const std::uint8_t*>(matrix.data);
  if (matrix.dtype == DType::bf16) {
    std::memcpy(out.data(), bytes + 2 * first, out.size_bytes());
  } else {
    std::transform(bytes + first, bytes + first + out.size(), out.begin(),
                   [](std::uint8_t code) { return widened[code]; });
  }
}

float level_of(const Matrix& matrix, std::size_t row) {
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
      sum += each & size_mask;
      count += static_cast<std::uint32_t>((each & size_mask) != 0);
    }
  }
  const float level = static_cast<float>(sum) / static_cast<float>(binade * std::max(count, 1U));
  // The kernel counts on E4M3 having a shift that suits its range, even in a row of zeros or NaNs.
  return matrix.dtype == DType::e4m3 ? std::clamp(level, 118.0F, 136.0F) : level;
}

std::uint8_t shift_for(float level, float phase) {
  // Of the 31 binades that a pattern spans, this leaves about 8 above a row's typical weight.
  constexpr float shifted_level = 23;
  return static_cast<std::uint8_t>(
      std::clamp<float>(level + phase - shifted_level, 0, largest_shift));
}

bool shift_down(std::span<const std::uint16_t> bits, int shift, std::uint16_t* out) {
  const auto taken = static_cast<std::uint16_t>(shift * binade);
  std::uint16_t lost = 0;
  // It has no branch, so that the compiler vectorises it.
  for (std::size_t i = 0; i < bits.size(); ++i) {
    const std::uint16_t size = bits[i] & size_mask;
    const std::uint16_t step = size == 0 ? 0 : taken;
    const auto above_least = static_cast<std::uint16_t>(size - taken - binade);
    lost |= above_least >= 31 * binade ? size : 0;
    out[i] = bits[i] - step;
  }
  return lost == 0;
}

}  // namespace perclock::internal::lossless
