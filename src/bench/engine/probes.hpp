#pragma once

#include <vector>

#include "bench/engine/session.hpp"

namespace perclock::internal {

/// Runs each case whose figure in `regime` is warm both after a flush and after itself. The gap
/// between the two is what the cache gives it. A list of callables is cold only if each has data of
/// its own, so there one callable runs both after a flush and after another.
void probe_cache_residence(Session& session, Regime regime);

/// With programmatic dependent launch, repeats of a call can run side by side, and their period is
/// then no call's time. This runs the user's code back to back, and with a stamp after each call.
/// If more than a launch's latency is hidden, the case's calls are kept apart from then on.
void probe_overlap(Session& session);

/// Runs each case at a high clock and at a low one, from the same cache state, without changing a
/// setting: once after idling, and once between calls of a hot GEMM (the heater).
class SensitivityProbe {
 public:
  explicit SensitivityProbe(Session& session);

  /// Comes before any heavy load, whose effect on the clock lingers for a second.
  void run_rested();

  void prepare_heater(Workload& heater);
  void run_heated();

 private:
  Session& session_;
  std::vector<WindowSeries> series_;
  WindowSeries heater_;
};

}  // namespace perclock::internal
