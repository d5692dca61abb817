#include "formats/lossless/codebook.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <span>
#include <utility>

#include "formats/lossless/rows.hpp"

namespace perclock::internal::lossless {
namespace {

constexpr std::size_t pattern_count = std::size_t{1} << 16U;

struct SampledRow {
  float mean_exponent;
  std::vector<std::uint16_t> bits;  // whole quads
};

int sampled_weights(int rows, int columns) {
  return static_cast<int>(
      std::clamp<std::int64_t>(std::int64_t{rows} * columns / 8, 1 << 17, 1 << 20));
}

std::vector<SampledRow> sample(int rows, int columns, const RowReader& read_row) {
  const std::vector<int> chosen = sampled_rows(rows, columns);
  const int width =
      std::min(columns, sampled_weights(rows, columns) / static_cast<int>(chosen.size()));
  std::vector<SampledRow> sampled;
  for (const int index : chosen) {
    const Matrix row = read_row(index);
    std::vector<std::uint16_t> bits(width & ~15);
    if (!bits.empty()) read_bits(row, 0, 0, bits);
    gather_quads(bits);
    sampled.push_back({mean_exponent_of(row, 0), std::move(bits)});
  }
  return sampled;
}

struct Tally {
  std::uint32_t count;
  std::uint16_t pattern;

  auto operator<=>(const Tally&) const = default;
};

// The most frequent patterns, unsorted, in the first 1/`parts` of each row.
std::vector<Tally> most_frequent(const std::vector<SampledRow>& rows, float shift_offset,
                                 std::size_t parts, std::vector<std::uint32_t>& counts) {
  std::vector<Tally> tallies;
  std::vector<std::uint16_t> shifted;
  for (const SampledRow& row : rows) {
    shifted.resize(row.bits.size() / (4 * parts) * 4);
    shift_down(std::span(row.bits).first(shifted.size()),
               shift_for(row.mean_exponent, shift_offset), shifted.data());
    for (std::size_t i = 0; i < shifted.size(); i += 4) {
      std::uint64_t quad = 0;
      std::memcpy(&quad, &shifted[i], sizeof quad);
      // This gathers the four nibbles in the order of `compact`.
      quad = quad >> 8U & 0x000F000F000F000FU;
      const auto pattern =
          static_cast<std::uint16_t>(quad | quad >> 8U | quad >> 28U | quad >> 36U);
      if (counts[pattern]++ == 0) tallies.push_back({0, pattern});
    }
  }
  for (Tally& tally : tallies) tally.count = std::exchange(counts[tally.pattern], 0);
  const std::ptrdiff_t kept = std::min<std::ptrdiff_t>(std::ssize(tallies), table_codes - 1);
  std::ranges::nth_element(tallies, tallies.begin() + kept, std::greater());
  tallies.resize(kept);
  return tallies;
}

}  // namespace

std::vector<int> sampled_rows(int rows, int columns) {
  const int count = std::min(rows, std::clamp(sampled_weights(rows, columns) / columns, 16, 1024));
  std::vector<int> chosen;
  for (std::int64_t i = 0; i < count; ++i) {
    // Stratified sampling, with jitter so that it cannot alias with a period in the weights.
    const std::int64_t first = i * rows / count;
    const std::int64_t scattered = i * i * 7919 % 1000003;
    chosen.push_back(static_cast<int>(first + scattered % ((i + 1) * rows / count - first)));
  }
  return chosen;
}

Codebook choose_codebook(int rows, int columns, const RowReader& read_row) {
  constexpr int shift_offsets = 8;
  const std::vector<SampledRow> sampled = sample(rows, columns, read_row);
  std::vector<std::uint32_t> counts(pattern_count);

  Codebook book{.codes = std::vector<std::uint8_t>(pattern_count)};
  std::uint32_t most_covered = 0;
  for (int i = 0; i < shift_offsets; ++i) {
    const float shift_offset = 2.0F * static_cast<float>(i) / shift_offsets;
    std::uint32_t covered = 0;
    for (const Tally& tally : most_frequent(sampled, shift_offset, shift_offsets, counts))
      covered += tally.count;
    if (covered > most_covered) book.shift_offset = shift_offset;
    most_covered = std::max(most_covered, covered);
  }

  int code = table_codes;
  std::vector<Tally> tallies = most_frequent(sampled, book.shift_offset, 1, counts);
  std::ranges::sort(tallies, std::greater());
  for (const Tally& tally : tallies) {
    book.codes[tally.pattern] = --code;
    book.table[code / 2] |= spread(tally.pattern) << (code % 2 * 4);
  }
  return book;
}

}  // namespace perclock::internal::lossless
