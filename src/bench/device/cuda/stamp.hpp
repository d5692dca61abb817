#pragma once

#include <cstdint>
#include <span>

namespace perclock::internal {

struct Timing;

/// What one block of a stamp kernel read on the SM where it ran.
struct Stamp {
  std::int64_t cycles = 0;           ///< clock64(), which has its own origin on each SM
  std::int64_t time_ns = 0;          ///< %globaltimer
  std::uint32_t sm = 0;              ///< %smid
  std::uint32_t gate_timed_out = 0;  ///< set on the first stamp of a window only
};

/// Above this step of %globaltimer, a window's times are interpolated. Hopper's is 32 ns, and older
/// cards' about 1 µs.
inline constexpr std::int64_t finest_coarse_step_ns = 128;

/// Sets each stamp's time to well under a step of the timer. `ticks` holds pairs, which a block
/// took shortly before or after, each at a moment when the timer stepped. A pair gives its SM's
/// clock, and the cycles between it and a stamp then give the time between them.
void interpolate_times(std::span<Stamp> stamps, std::span<const Stamp> ticks, std::int64_t step_ns);

/// The difference of two stamps on one SM is the exact integral of its clock between them. This
/// averages it over the SMs that both saw. `origin_ns` is %globaltimer at time zero. Work on
/// another stream can leave them no SM in common, and then only the time is known.
Timing timing_between(std::span<const Stamp> begin, std::span<const Stamp> end,
                      std::int64_t origin_ns);

}  // namespace perclock::internal
