#include "formats/lossless/codebook.hpp"

#include <algorithm>
#include <functional>
#include <span>
#include <utility>

#include "formats/lossless/rows.hpp"

namespace perclock::internal::lossless {
namespace {

constexpr std::size_t patterns = std::size_t{1} << 16U;
constexpr int sampled_weights = 1 << 20;

struct SampledRow {
  float level;
  std::vector<std::uint16_t> bits;  // whole quads
};

std::vector<SampledRow> sample(int rows, int columns, const RowReader& read_row) {
  const int count = std::min(rows, std::clamp(sampled_weights / columns, 16, 1024));
  std::vector<SampledRow> sampled;
  for (std::int64_t i = 0; i < count; ++i) {
    const Matrix row = read_row(static_cast<int>(i * rows / count));
    std::vector<std::uint16_t> bits(std::min(columns, sampled_weights / count) & ~3);
    if (!bits.empty()) read_bits(row, 0, 0, bits);
    sampled.push_back({level_of(row, 0), std::move(bits)});
  }
  return sampled;
}

struct Tally {
  std::uint32_t count;
  std::uint16_t pattern;

  auto operator<=>(const Tally&) const = default;
};

// The commonest patterns, in that order, among the first of so many parts of each row.
std::vector<Tally> commonest(const std::vector<SampledRow>& rows, float phase, std::size_t parts,
                             std::vector<std::uint32_t>& counts) {
  std::vector<Tally> tallies;
  std::vector<std::uint16_t> shifted;
  for (const SampledRow& row : rows) {
    shifted.resize(row.bits.size() / (4 * parts) * 4);
    shift_down(std::span(row.bits).first(shifted.size()), shift_for(row.level, phase),
               shifted.data());
    for (std::size_t i = 0; i < shifted.size(); i += 4) {
      std::uint32_t highs = 0;
      for (std::size_t j = 0; j < 4; ++j) highs |= (shifted[i + j] >> 8U) << (8 * j);
      const std::uint16_t pattern = compact(highs & pattern_mask);
      if (counts[pattern]++ == 0) tallies.push_back({0, pattern});
    }
  }
  for (Tally& tally : tallies) tally.count = std::exchange(counts[tally.pattern], 0);
  std::vector<Tally> kept(std::min<std::size_t>(tallies.size(), table_codes - 1));
  std::ranges::partial_sort_copy(tallies, kept, std::greater());
  return kept;
}

}  // namespace

Codebook choose_codebook(int rows, int columns, const RowReader& read_row) {
  constexpr int phases = 8;
  const std::vector<SampledRow> sampled = sample(rows, columns, read_row);
  std::vector<std::uint32_t> counts(patterns);

  Codebook book{.codes = std::vector<std::uint8_t>(patterns)};
  std::uint32_t most_covered = 0;
  for (int i = 0; i < phases; ++i) {
    const float phase = 2.0F * static_cast<float>(i) / phases;
    std::uint32_t covered = 0;
    for (const Tally& tally : commonest(sampled, phase, phases, counts)) covered += tally.count;
    if (covered > most_covered) book.phase = phase;
    most_covered = std::max(most_covered, covered);
  }

  int code = table_codes;
  for (const Tally& tally : commonest(sampled, book.phase, 1, counts)) {
    book.codes[tally.pattern] = --code;
    book.table[code / 2] |= spread(tally.pattern) << (code % 2 * 4);
  }
  return book;
}

}  // namespace perclock::internal::lossless
