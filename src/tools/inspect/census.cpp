#include "tools/inspect/census.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

#include "base/format.hpp"
#include "formats/scalar.hpp"

namespace perclock::internal {
namespace {

// What a short last group lacks counts as zeros, which no figure is made from.
template <class Group, class Visit>
void for_each_group(std::span<const std::uint8_t> bytes, Visit visit) {
  Group group{};
  const std::size_t whole = bytes.size() - bytes.size() % sizeof group;
  for (std::size_t at = 0; at < whole; at += sizeof group) {
    std::memcpy(&group, &bytes[at], sizeof group);
    visit(group);
  }
  if (whole == bytes.size()) return;
  group = {};
  std::memcpy(&group, &bytes[whole], bytes.size() - whole);
  visit(group);
}

std::size_t padding_of(std::size_t count, std::size_t group) {
  return (group - count % group) % group;
}

// Over all groups: those that miss a pattern, and the elements that they would have to drop.
struct Misses {
  std::uint64_t groups = 0;
  std::uint64_t elements = 0;

  void add(std::uint64_t count, std::uint64_t to_drop) {
    groups += to_drop > 0 ? count : 0;
    elements += count * to_drop;
  }
};

double entropy_bits(std::span<const std::uint64_t> histogram, double elements) {
  double bits = 0;
  for (const std::uint64_t count : histogram) {
    const double share = static_cast<double>(count) / elements;
    if (count > 0) bits -= share * std::log2(share);
  }
  return bits;
}

constexpr std::array shares{
    &WeightFacts::zeros,       &WeightFacts::groups_2of4,      &WeightFacts::extra_zeros_2of4,
    &WeightFacts::groups_4of8, &WeightFacts::extra_zeros_4of8, &WeightFacts::entropy_bits};

void add_packed_total(std::span<const WeightFacts> weights, WeightFacts& total) {
  std::uint64_t packed = 0;
  double stored = 0;
  for (const WeightFacts& each : weights) {
    if (!each.packed_bytes) continue;
    packed += *each.packed_bytes;
    stored += static_cast<double>(*each.packed_bytes) / *each.packed_share;
  }
  const Unknown none{"no weight has it"};
  total.packed_bytes = packed > 0 ? Known(packed) : none;
  total.packed_share = packed > 0 ? Known(static_cast<double>(packed) / stored) : none;
}

}  // namespace

Census::Census(DType dtype)
    : dtype_(dtype),
      histogram_(dtype == DType::f32 ? 0 : std::size_t{1} << format_of(dtype).bits) {}

// Neighbours count in different tables, so that equal ones do not wait on one counter.
void Census::add_nibbles(std::span<const std::uint8_t> bytes) {
  using Words = std::array<std::uint32_t, 4>;
  std::array<std::array<std::uint32_t, 256>, 4> pairs{};
  std::array<std::array<std::uint32_t, 256>, 4> patterns{};
  for_each_group<Words>(bytes, [&](const Words& words) {
    for (std::size_t i = 0; i < words.size(); ++i) {
      const std::uint32_t word = words[i];
      for (unsigned byte = 0; byte < 4; ++byte) ++pairs[byte][word >> (8 * byte) & 0xFFU];
      // Adding 7 to a size carries into the sign's place, unless the size is 0.
      const std::uint32_t non_zero = ((word & 0x77777777U) + 0x77777777U) >> 3U & 0x11111111U;
      const std::uint32_t in_pairs = (non_zero + (non_zero >> 4U)) & 0x03030303U;
      ++patterns[i][in_pairs * 0x01041040U >> 24U];  // which gathers the four in the top byte
    }
  });
  for (std::size_t table = 0; table < pairs.size(); ++table) {
    for (std::size_t i = 0; i < patterns_.size(); ++i) {
      histogram_[i % 16] += pairs[table][i];
      histogram_[i / 16] += pairs[table][i];
      patterns_[i] += patterns[table][i];
    }
  }
  histogram_[0] -= 2 * padding_of(bytes.size(), sizeof(Words));
  elements_ += 2 * bytes.size();
}

template <class Bits>
void Census::add_as(std::span<const std::uint8_t> bytes) {
  constexpr Bits size_mask = std::numeric_limits<Bits>::max() / 2;
  for_each_group<std::array<Bits, 8>>(bytes, [&](const std::array<Bits, 8>& group) {
    unsigned pattern = 0;
#pragma GCC unroll 8
    for (unsigned i = 0; i < 8; ++i) {
      pattern += static_cast<unsigned>((group[i] & size_mask) != 0) << (i & ~1U);
      if constexpr (sizeof(Bits) == 4) {
        not_finite_f32_ += (group[i] & size_mask) >= 0x7F800000U ? 1 : 0;
      } else {
        ++histogram_[group[i]];
      }
    }
    ++patterns_[pattern];
  });
  const std::size_t elements = bytes.size() / sizeof(Bits);
  if (!histogram_.empty()) histogram_[0] -= padding_of(elements, 8);
  elements_ += elements;
}

void Census::add(std::span<const std::uint8_t> bytes) {
  switch (format_of(dtype_).bits) {
    case 4: add_nibbles(bytes); break;
    case 8: add_as<std::uint8_t>(bytes); break;
    case 16: add_as<std::uint16_t>(bytes); break;
    default: add_as<std::uint32_t>(bytes); break;
  }
}

void Census::add(const Census& other) {
  elements_ += other.elements_;
  not_finite_f32_ += other.not_finite_f32_;
  std::ranges::transform(histogram_, other.histogram_, histogram_.begin(), std::plus());
  std::ranges::transform(patterns_, other.patterns_, patterns_.begin(), std::plus());
}

std::uint64_t Census::not_finite() const {
  std::uint64_t count = not_finite_f32_;
  for (std::size_t code = 0; code < histogram_.size(); ++code) {
    if (histogram_[code] > 0 && !std::isfinite(decode(dtype_, code))) count += histogram_[code];
  }
  return count;
}

WeightFacts Census::facts(std::uint64_t row_length) const {
  WeightFacts facts{.elements = elements_,
                    .histogram = Unknown{"it is kept for codes of up to 8 bits"}};
  if (!histogram_.empty() && histogram_.size() <= 256) facts.histogram = histogram_;
  if (elements_ == 0) {
    for (const auto share : shares) facts.*share = Unknown{"it has no elements"};
    return facts;
  }

  std::uint64_t non_zeros = 0;
  Misses of_four;
  Misses of_eight;
  for (unsigned pattern = 0; pattern < patterns_.size(); ++pattern) {
    const std::uint64_t count = patterns_[pattern];
    if (count == 0) continue;
    std::array pairs{pattern & 3U, pattern >> 2U & 3U, pattern >> 4U & 3U, pattern >> 6U};
    for (const unsigned in_four : {pairs[0] + pairs[1], pairs[2] + pairs[3]}) {
      non_zeros += count * in_four;
      of_four.add(count, std::max(in_four, 2U) - 2);
    }
    std::ranges::sort(pairs);
    of_eight.add(count, pairs[0] + pairs[1]);
  }

  const auto share = [&](std::uint64_t count) {
    return static_cast<double>(count) / static_cast<double>(elements_);
  };
  const auto in_groups = [&](std::uint64_t size, std::uint64_t count) -> Known<double> {
    if (row_length % size != 0) return Unknown{formatted("K is no multiple of {}", size)};
    return share(count);
  };
  facts.zeros = share(elements_ - non_zeros);
  facts.groups_2of4 = in_groups(4, elements_ - 4 * of_four.groups);
  facts.extra_zeros_2of4 = in_groups(4, of_four.elements);
  facts.groups_4of8 = in_groups(8, elements_ - 8 * of_eight.groups);
  facts.extra_zeros_4of8 = in_groups(8, of_eight.elements);
  facts.entropy_bits = Unknown{"the 2^32 codes of f32 are not counted"};
  if (!histogram_.empty())
    facts.entropy_bits = entropy_bits(histogram_, static_cast<double>(elements_));
  return facts;
}

WeightFacts total_of(std::span<const WeightFacts> weights) {
  WeightFacts total{.name = "total", .format = "none", .histogram = Unknown{"no weight is FP4"}};
  std::vector<std::uint64_t> fp4_codes(16);
  for (const WeightFacts& each : weights) {
    total.format = &each == weights.data() || each.format == total.format ? each.format : "mixed";
    total.elements += each.elements;
    for (const std::string& fault : each.faults) total.faults.push_back(each.name + ": " + fault);
    if (!each.histogram || each.histogram->size() != fp4_codes.size()) continue;
    std::ranges::transform(fp4_codes, *each.histogram, fp4_codes.begin(), std::plus());
    total.histogram = fp4_codes;
  }
  for (const auto share : shares) {
    double sum = 0;
    double elements = 0;
    for (const WeightFacts& each : weights) {
      if (!(each.*share)) continue;
      sum += *(each.*share) * static_cast<double>(each.elements);
      elements += static_cast<double>(each.elements);
    }
    total.*share = elements > 0 ? Known(sum / elements) : Unknown{"no weight has it"};
  }
  add_packed_total(weights, total);
  return total;
}

}  // namespace perclock::internal
