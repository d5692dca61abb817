#include "tools/peak/probes/reference.hpp"

#include <cmath>
#include <cstring>
#include <vector>

#include "base/format.hpp"
#include "formats/scalar.hpp"
#include "tools/peak/probes/source.hpp"

namespace perclock::internal {
namespace {

constexpr std::size_t lanes = 32;

std::uint64_t low_bits(std::uint64_t bits, int count) {
  return count == 64 ? bits : bits % (std::uint64_t{1} << static_cast<unsigned>(count));
}

std::uint64_t slot_of(std::span<const std::byte> bytes, std::size_t index, int slot_bits) {
  const std::size_t first_bit = index * slot_bits;
  std::uint64_t bits = 0;
  std::memcpy(&bits, &bytes[first_bit / 8], (slot_bits + 7) / 8);
  return low_bits(bits >> (first_bit % 8), slot_bits);
}

double value_of(const Element& element, std::uint64_t bits) {
  if (element.exponent_bits == 0) {
    const double range = std::ldexp(1.0, element.slot_bits);
    const auto value = static_cast<double>(bits);
    return value < range / 2 ? value : value - range;
  }
  const auto take = [&](int count) {
    return low_bits(std::exchange(bits, bits >> static_cast<unsigned>(count)), count);
  };
  take(element.low_padding_bits);
  const double fraction =
      std::ldexp(static_cast<double>(take(element.mantissa_bits)), -element.mantissa_bits);
  const auto exponent = static_cast<int>(take(element.exponent_bits));
  const int bias = static_cast<int>(std::ldexp(1.0, element.exponent_bits - 1)) - 1;
  const double size =
      exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
  return take(1) == 1 ? -size : size;
}

std::vector<double> values_of(const Probe& probe, std::span<const std::byte> bytes) {
  const int slot_bits = probe.element.slot_bits;
  const std::uint64_t mask = operand_mask(probe);
  std::vector<double> values(bytes.size() * 8 / slot_bits);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = value_of(probe.element, slot_of(bytes, i, slot_bits) & mask);
  return values;
}

// Where element k of a row of A belongs. A sparse A keeps the first half of each group.
std::size_t dense_place(const Probe& probe, std::size_t k) {
  if (!probe.sparse) return k;
  std::size_t kept = 2;
  if (probe.element.slot_bits == 32) kept = 1;
  if (probe.element.slot_bits == 4) kept = 4;
  return k / kept * 2 * kept + k % kept;
}

// Of one step, relative to the sum of the terms' sizes. Tensor cores truncate as they add, and
// for 8-bit floats some keep only 14 bits.
double step_error(const Probe& probe) {
  if (probe.accumulate == DType::int32) return 0;
  if (probe.accumulate == DType::f64) return 0x1p-50;
  return probe.accumulate == DType::f16 || probe.element.slot_bits <= 8 ? 0x1p-10 : 0x1p-20;
}

double sum_at(const Probe& probe, std::span<const std::byte> chain, std::size_t row,
              std::size_t column) {
  const std::size_t thread = row % 8 * 4 + column % 8 / 2;
  const std::size_t in_thread = column / 8 * 4 + row / 8 * 2 + column % 2;
  const std::size_t per_word = probe.accumulate == DType::f16 ? 2 : 1;
  const std::size_t index =
      (in_thread / per_word * lanes + thread) * per_word + in_thread % per_word;
  return decode(probe.accumulate, slot_of(chain, index, format_of(probe.accumulate).bits));
}

}  // namespace

std::size_t b_bytes_of(const Probe& probe) {
  return static_cast<std::size_t>(columns_of(probe) * depth_of(probe) * probe.element.slot_bits /
                                  8);
}

std::size_t a_bytes_of(const Probe& probe) {
  return b_bytes_of(probe) / columns_of(probe) * probe.rows / (probe.sparse ? 2 : 1);
}

std::size_t chain_bytes_of(const Probe& probe) {
  return bytes_of(probe.accumulate) * probe.rows * columns_of(probe);
}

Check check_sums(const Probe& probe, const ProbeData& data, int steps) {
  const std::vector<double> a = values_of(probe, data.a);
  const std::vector<double> b = values_of(probe, data.b);
  const std::size_t columns = columns_of(probe);
  const std::size_t kept = a.size() / probe.rows;
  Check check;
  for (std::size_t i = 0; i < probe.rows * columns; ++i) {
    const std::size_t row = i / columns;
    const std::size_t column = i % columns;
    double expected = 0;
    double size = 0;
    for (std::size_t k = 0; k < kept; ++k) {
      const double term = a[row * kept + k] * b[column * depth_of(probe) + dense_place(probe, k)];
      expected += steps * term;
      size += steps * std::abs(term);
    }
    const double tolerance = (steps + 2) * (step_error(probe) * size +
                                            (size > 0 ? smallest_normal(probe.accumulate) : 0));
    for (std::size_t start = 0; start < data.sums.size(); start += chain_bytes_of(probe)) {
      const double found = sum_at(probe, data.sums.subspan(start), row, column);
      const double error = std::abs(found - expected);
      if (error <= tolerance) {
        check += {.elements = 1, .worst_error = error > 0 ? error / tolerance : 0};
      } else {
        check +=
            {1, 1, 0,
             formatted("row {}, column {} holds {:g}, not {:g}", row, column, found, expected)};
      }
    }
  }
  return check;
}

}  // namespace perclock::internal
