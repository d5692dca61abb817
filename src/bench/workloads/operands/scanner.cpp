#include "bench/workloads/operands/scanner.hpp"

#define XXH_STATIC_LINKING_ONLY
#define XXH_IMPLEMENTATION
#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/format.hpp"
#include "formats/scalar.hpp"

namespace perclock::internal {
namespace {

constexpr std::size_t distinct_values_limit = 256;

double binary_entropy(double p) {
  return p <= 0 || p >= 1 ? 0 : -p * std::log2(p) - (1 - p) * std::log2(1 - p);
}

}  // namespace

OperandScanner::OperandScanner(DType dtype)
    : dtype_(dtype), hash_(XXH3_createState(), XXH3_freeState) {
  XXH3_64bits_reset(hash_.get());
  tally_.smallest_normal = smallest_normal(dtype);
  if (bytes_of(dtype) <= 2) histogram_.resize(std::size_t{1} << format_of(dtype).bits);
}

void OperandScanner::Tally::add(DType dtype, std::uint64_t bits, std::uint64_t count) {
  elements += count;
  for (std::size_t i = 0; i < bytes_of(dtype, 1); ++i)
    byte_counts[i][bits >> 8 * i & 0xFFU] += count;
  if (distinct.size() < distinct_values_limit) {
    const auto place = std::ranges::lower_bound(distinct, bits);
    if (place == distinct.end() || *place != bits) distinct.insert(place, bits);
  }

  const double value = decode(dtype, bits);
  if (std::isnan(value)) nans += count;
  if (!std::isfinite(value)) return;
  zeros += value == 0 ? count : 0;
  denormals += value != 0 && std::abs(value) < smallest_normal ? count : 0;
  if (finite == 0) origin = value;
  finite += count;
  const double distance = value - origin;
  sum += static_cast<double>(count) * distance;
  squares += static_cast<double>(count) * distance * distance;
}

template <class Bits>
void OperandScanner::add_as(std::span<const std::byte> bytes) {
  for (std::size_t offset = 0; offset < bytes.size(); offset += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, &bytes[offset], sizeof(bits));
    if constexpr (sizeof(Bits) <= 2) {
      ++histogram_[bits];
    } else {
      tally_.add(dtype_, bits, 1);
    }
  }
}

void OperandScanner::add(std::span<const std::byte> bytes) {
  XXH3_64bits_update(hash_.get(), bytes.data(), bytes.size());
  switch (format_of(dtype_).bits) {
    case 4:
      for (const std::byte pair : bytes) {
        ++histogram_[std::to_integer<unsigned>(pair) % 16];
        ++histogram_[std::to_integer<unsigned>(pair) / 16];
      }
      break;
    case 8: add_as<std::uint8_t>(bytes); break;
    case 16: add_as<std::uint16_t>(bytes); break;
    case 32: add_as<std::uint32_t>(bytes); break;
    default: add_as<std::uint64_t>(bytes); break;
  }
}

OperandContents OperandScanner::contents() const {
  Tally tally = tally_;
  for (std::size_t bits = 0; bits < histogram_.size(); ++bits) {
    if (histogram_[bits] > 0) tally.add(dtype_, bits, histogram_[bits]);
  }
  const auto share = [&](std::uint64_t count) {
    return static_cast<double>(count) / static_cast<double>(tally.elements);
  };

  OperandContents held{.elements = tally.elements,
                       .zero_share = share(tally.zeros),
                       .nan_share = share(tally.nans),
                       .denormal_share = share(tally.denormals),
                       .distinct_values = static_cast<int>(tally.distinct.size()),
                       .fingerprint = formatted("{:016x}", XXH3_64bits_digest(hash_.get()))};
  if (tally.finite > 0) {
    const auto finite = static_cast<double>(tally.finite);
    const double shift = tally.sum / finite;
    held.mean = tally.origin + shift;
    held.spread = std::sqrt(std::max(0.0, tally.squares / finite - shift * shift));
  }
  const auto bits = static_cast<std::size_t>(format_of(dtype_).bits);
  for (std::size_t bit = 0; bit < bits; ++bit) {
    std::uint64_t ones = 0;
    for (std::size_t byte = 0; byte < 256; ++byte) {
      ones += (byte >> bit % 8 & 1U) * tally.byte_counts[bit / 8][byte];
    }
    held.bit_entropy += binary_entropy(share(ones)) / static_cast<double>(bits);
  }
  return held;
}

}  // namespace perclock::internal
