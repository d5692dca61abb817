#pragma once

#include <cstdint>
#include <span>

#include "core/window.hpp"

namespace perclock::internal {

/// What one block of a stamp kernel read on the SM where it ran.
struct Stamp {
  std::int64_t cycles = 0;           ///< clock64(), which has its own origin on each SM
  std::int64_t time_ns = 0;          ///< %globaltimer
  std::uint32_t sm = 0;              ///< %smid
  std::uint32_t gate_timed_out = 0;  ///< set on the first stamp of a window only
};

/// The difference of two stamps on one SM is the exact integral of its clock between them. This
/// averages it over the SMs that both saw. `origin_ns` is %globaltimer at time zero.
Timing timing_between(std::span<const Stamp> begin, std::span<const Stamp> end,
                      std::int64_t origin_ns);

}  // namespace perclock::internal
