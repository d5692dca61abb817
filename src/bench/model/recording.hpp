#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/known.hpp"
#include "bench/model/case.hpp"
#include "bench/model/enums.hpp"
#include "bench/model/environment.hpp"
#include "bench/model/method.hpp"
#include "bench/model/settings.hpp"
#include "bench/model/window.hpp"

namespace perclock::internal {

PERCLOCK_ENUM(Job, audit, measure, compare, sweep, run, tune)

/// Whether a job is made of several runs.
constexpr bool is_study(Job job) {
  return job == Job::sweep || job == Job::run || job == Job::tune;
}

/// Why a regime stopped.
PERCLOCK_ENUM(Ending, budget, calls, precision, cap, unfinished)

struct RegimeRun {
  Regime regime = Regime::interleaved;
  Ending ending = Ending::unfinished;
};

/// Why a run ended early.
struct Stop {
  enum class Cause : std::uint8_t { interrupted, failed };
  BOOST_DESCRIBE_NESTED_ENUM(Cause, interrupted, failed)
  Cause cause = Cause::interrupted;
  std::string message;
};

/// What the GPU ran for this process while perclock launched nothing.
struct OtherWork {
  std::vector<std::string> kernels;  ///< their names, each once, if CUPTI could tell
};

/// Everything that a run observed, and nothing derived. Analysis is a pure function of it.
struct Recording {
  Job job = Job::measure;
  Environment environment;
  Settings settings;
  std::vector<Case> cases;        ///< the first is the baseline
  std::optional<int> candidates;  ///< in a study: all those whose intervals must hold together
  std::vector<MeasuredPeak> measured_peaks;  ///< that stand in for nominal ones
  std::vector<RegimeRun> regimes;
  std::vector<Window> windows;  ///< in run order
  Known<std::string> heater;    ///< the hot GEMM, or why clock sensitivity was not measured
  Known<Telemetry> telemetry;
  std::vector<std::string> notes;  ///< choices made for the user, which the report must show
  std::optional<Stop> stop;
  std::optional<OtherWork> other_work;
  bool unthrottled = false;  ///< no case came near the power limit, so sustained turns were short
};

/// Whether other work left some window without cycles: its two stamps shared no SM.
inline bool is_crowded(const Recording& recording) {
  return std::ranges::any_of(recording.windows, [](const Window& w) { return w.timing.sms == 0; });
}

// The cache state that a case really gets, which planning and reports must agree on.

/// Whether a copy has left the cache by the time that its turn comes again.
inline bool rotation_is_cold(const Description& work, std::uint64_t cache_bytes) {
  if (!work.bytes || (work.user_buffers && !work.cloned && work.copies == 1)) return false;
  return (*work.bytes == 0 && !work.user_buffers) ||
         *work.bytes * work.copies >= cold_cache_multiple * cache_bytes;
}

/// A flush before each call would be a load of its own, so where the user's buffers are too few to
/// rotate, a regime that runs them back to back leaves them warm.
inline Cache cache_state(const Recording& recording, const Description& work, Regime regime) {
  const bool stays_warm = regime != Regime::interleaved && work.user_buffers && !work.cloned &&
                          !rotation_is_cold(work, recording.environment.device.cache_bytes);
  return stays_warm ? Cache::warm : recording.settings.cache;
}

}  // namespace perclock::internal
