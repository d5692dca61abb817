#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>

#include "bench/model/enums.hpp"
#include "bench/model/settings.hpp"

namespace perclock::internal {

/// What a device saw between two stamps, with the cost of one stamp still in it.
struct Timing {
  double start_s = 0;  ///< since the device was opened
  double elapsed_s = 0;
  std::optional<double> cycles;  ///< the mean over `sms`; a GPU has it unless they are 0
  std::optional<int> sms;        ///< how many SMs both stamps saw
  bool gate_timed_out = false;   ///< the device may have waited for the host inside the window
  std::optional<double> host_s;  ///< what the host spent in its calls, if it made them; not stored
};

inline double end_s(const Timing& timing) { return timing.start_s + timing.elapsed_s; }

PERCLOCK_ENUM(Phase,
              pilot,     ///< finds out how long a call takes
              warmup,    ///< brings the clock to its working state
              measured,  ///< the only phase that the estimates count
              rested,    ///< clock sensitivity: after idling
              heated,    ///< clock sensitivity: between calls of a hot GEMM
              flushed,   ///< cache residence: straight after a flush
              primed,    ///< cache residence: after a flush, and then the same calls or a neighbour
              overlapped,  ///< overlap: calls back to back
              separated,   ///< overlap: the same calls, with a stamp after each
              power        ///< alone, for long enough to read its power
)

/// The case index of the heater, the hot GEMM that pulls the clock down for clock sensitivity.
inline constexpr std::size_t heater_index = std::numeric_limits<std::size_t>::max();

/// Some calls of one case between two stamps: the raw data of every result.
struct Window {
  std::size_t case_index = 0;
  Regime regime = Regime::interleaved;
  Phase phase = Phase::measured;
  int block = 0;  ///< counts from 0 in each phase
  int calls = 1;
  bool flushed = false;  ///< the cache was emptied just before
  Timing timing;
  bool separated = false;  ///< a stamp followed each call, so that none could overlap the next
};

}  // namespace perclock::internal
