#pragma once

// Phrases that findings and summaries share.

#include <array>
#include <cmath>
#include <string>
#include <string_view>

#include "base/format.hpp"
#include "base/units.hpp"
#include "bench/model/estimate.hpp"
#include "bench/model/kernel_name.hpp"
#include "bench/model/settings.hpp"

namespace perclock::internal {

/// A ratio as a distance from 1: (1.029, "higher", "lower") gives "2.9% higher".
inline std::string ratio_gap(double ratio, std::string_view above, std::string_view below) {
  return ratio >= 1 ? format_percent(ratio - 1) + " " + std::string(above)
                    : format_percent(1 - ratio) + " " + std::string(below);
}

/// From this ratio on, a gap is given as a factor.
inline constexpr double large_gap = 2;

inline std::string format_factor(double ratio) {
  return ratio < 100 ? formatted("{:#.3g}×", ratio) : formatted("{:.0f}×", ratio);
}

/// How much longer the slower of two takes: "2.9% faster", "2.9% slower", "8.29× faster".
inline std::string speed_gap(double speedup) {
  const double gap = speedup >= 1 ? speedup : 1 / speedup;
  return (gap < large_gap ? format_percent(gap - 1) : format_factor(gap)) +
         (speedup >= 1 ? " faster" : " slower");
}

/// An interval's half width; empty if there is none.
inline std::string plus_minus(const Estimate& x) {
  if (!has_interval(x)) return "";
  const double factor = std::exp(relative_half_width(x));
  if (factor < 1.5) return "±" + format_percent(factor - 1);
  if (factor > 10) return "very wide";
  return formatted("-{:.0f}% +{:.0f}%", 100 * (1 - x.low / x.value), 100 * (x.high / x.value - 1));
}

/// "128" or "16×8": without the extents of 1 at its end.
inline std::string format_extents(const std::array<int, 3>& extents) {
  if (extents[2] != 1) return formatted("{}×{}×{}", extents[0], extents[1], extents[2]);
  return extents[1] != 1 ? formatted("{}×{}", extents[0], extents[1]) : formatted("{}", extents[0]);
}

inline std::string describe_launch(const Kernel& kernel) {
  return formatted("{} (grid {}, block {}, {} registers)", short_name(kernel),
                   format_extents(kernel.grid), format_extents(kernel.block), kernel.registers);
}

inline std::string in_words(Regime regime) {
  return regime == Regime::from_idle ? "from idle" : std::string(name_of(regime));
}

inline std::string when(Regime regime) {
  return (regime == Regime::from_idle ? "" : "when ") + in_words(regime);
}

/// "1 case", "2 cases".
inline std::string counted(std::size_t count, std::string_view noun) {
  return formatted("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// "1 is faster", "2 are the same".
inline std::string how_many_are(std::size_t count, std::string_view verdict) {
  return formatted("{} {} {}{}", count, count == 1 ? "is" : "are", verdict == "same" ? "the " : "",
                   verdict);
}

inline std::string the_margin(double margin) { return formatted("the {:g}% margin", margin * 100); }

}  // namespace perclock::internal
