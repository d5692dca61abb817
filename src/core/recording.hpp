#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/case.hpp"
#include "core/environment.hpp"
#include "core/known.hpp"
#include "core/names.hpp"
#include "core/settings.hpp"
#include "core/telemetry.hpp"
#include "core/window.hpp"

namespace perclock::internal {

enum class Job : std::uint8_t { audit, measure, compare, sweep, run, tune };
constexpr auto names(Job /*tag*/) {
  return name_list("audit", "measure", "compare", "sweep", "run", "tune");
}

/// Whether a job is made of several runs.
constexpr bool is_study(Job job) {
  return job == Job::sweep || job == Job::run || job == Job::tune;
}

/// Why a regime stopped.
enum class Ending : std::uint8_t { budget, calls, precision, cap, unfinished };
constexpr auto names(Ending /*tag*/) {
  return name_list("budget", "calls", "precision", "cap", "unfinished");
}

struct RegimeRun {
  Regime regime = Regime::interleaved;
  Ending ending = Ending::unfinished;
};

/// Why a run ended early.
struct Stop {
  enum class Cause : std::uint8_t { interrupted, failed };
  Cause cause = Cause::interrupted;
  std::string message;
};
constexpr auto names(Stop::Cause /*tag*/) { return name_list("interrupted", "failed"); }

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
  Known<std::string> heater;    ///< its workload, or why clock sensitivity was not measured
  Known<Telemetry> telemetry;
  std::vector<std::string> notes;  ///< choices made for the user, which they must hear of
  std::optional<Stop> stop;
  std::optional<OtherWork> other_work;
};

/// Whether other work left some window's two stamps no SM in common, and so no cycles.
inline bool is_crowded(const Recording& recording) {
  return std::ranges::any_of(recording.windows, [](const Window& w) { return w.timing.sms == 0; });
}

}  // namespace perclock::internal
