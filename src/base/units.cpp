#include "base/units.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <span>

#include "base/format.hpp"
#include "base/text.hpp"
#include "perclock/error.hpp"

namespace perclock::internal {
namespace {

struct Unit {
  std::string_view suffix;
  double factor;
};

constexpr auto time_units =
    std::to_array<Unit>({{"", 1}, {"us", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"min", 60}});
constexpr auto byte_units = std::to_array<Unit>({{"", 1},
                                                 {"B", 1},
                                                 {"kB", 1e3},
                                                 {"KiB", 0x1p10},
                                                 {"MB", 1e6},
                                                 {"MiB", 0x1p20},
                                                 {"GB", 1e9},
                                                 {"GiB", 0x1p30},
                                                 {"TB", 1e12},
                                                 {"TiB", 0x1p40}});

double parse_quantity(std::string_view text, std::span<const Unit> units,
                      std::string_view expected) {
  text = trimmed(text);
  double number = 0;
  const char* const end = text.end();
  const auto [rest, error] = std::from_chars(text.begin(), end, number);
  const std::string suffix = lowercase(trimmed({rest, end}));
  const auto unit =
      std::ranges::find(units, suffix, [](const Unit& each) { return lowercase(each.suffix); });
  if (error != std::errc() || unit == units.end() || !std::isfinite(number * unit->factor)) {
    throw InputError(formatted("expected {}", expected));
  }
  return number * unit->factor;
}

}  // namespace

double parse_number(std::string_view text) {
  return parse_quantity(text, std::to_array<Unit>({{"", 1}}), "a number");
}

std::uint64_t parse_count(std::string_view text, std::uint64_t least, std::uint64_t most) {
  text = trimmed(text);
  std::uint64_t count = 0;
  const char* const end = text.end();
  const auto [rest, error] = std::from_chars(text.begin(), end, count);
  if (error != std::errc() || rest != end || count < least || count > most) {
    throw InputError(formatted("expected a whole number from {} to {}", least, most));
  }
  return count;
}

double parse_seconds(std::string_view text) {
  return parse_quantity(text, time_units, "a time in us, ms, s or min, such as 300ms");
}

double parse_percent(std::string_view text) {
  // A bare 0.5 could mean 0.5% or 50%, so the sign is required.
  return parse_quantity(text, std::to_array<Unit>({{"%", 0.01}}), "a percentage such as 0.5%");
}

std::uint64_t parse_bytes(std::string_view text) {
  constexpr double largest = 0x1p50;  // a double holds every whole number up to here
  const double bytes = parse_quantity(text, byte_units, "a size such as 4096, 32MiB or 1GB");
  if (bytes < 0 || bytes > largest) throw InputError("expected a size from 0 to 1024TiB");
  return static_cast<std::uint64_t>(std::round(bytes));
}

std::string exact_bytes(std::uint64_t bytes) {
  std::string shortest = std::to_string(bytes);
  for (const Unit& unit : byte_units) {
    const auto factor = static_cast<std::uint64_t>(unit.factor);
    const std::string text = formatted("{}{}", bytes / factor, unit.suffix);
    if (bytes % factor == 0 && text.size() < shortest.size()) shortest = text;
  }
  return shortest;
}

std::string format_si(double value, std::string_view unit, int digits) {
  constexpr auto prefixes =
      std::to_array<std::string_view>({"p", "n", "µ", "m", "", "k", "M", "G", "T", "P", "E"});
  constexpr int unprefixed = 4;
  if (value == 0 || !std::isfinite(value)) return formatted("{} {}", value, unit);
  // Round first: 999.96 must become 1.000 k, not 1000.0.
  const std::string scientific = formatted("{:.{}e}", value, digits - 1);
  const int exponent = std::stoi(scientific.substr(scientific.find('e') + 1));
  const int thousands = std::clamp(static_cast<int>(std::floor(exponent / 3.0)), -unprefixed,
                                   static_cast<int>(prefixes.size()) - 1 - unprefixed);
  const int decimals = std::max(0, digits - 1 - (exponent - 3 * thousands));
  const std::string text = formatted("{:.{}f} {}{}", value / std::pow(1000.0, thousands), decimals,
                                     prefixes.at(thousands + unprefixed), unit);
  return std::string(trimmed(text));
}

std::string format_mhz(double hz) { return formatted("{:.0f} MHz", hz / 1e6); }

std::string format_percent(double fraction) {
  return formatted("{:.{}f}%", fraction * 100, std::abs(fraction) < 0.00995 ? 2 : 1);
}

}  // namespace perclock::internal
