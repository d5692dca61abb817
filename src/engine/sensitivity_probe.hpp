#pragma once

#include <vector>

#include "engine/session.hpp"

namespace perclock::internal {

/// Runs each case at a high clock and at a low one, from the same cache state, without touching a
/// setting: once rested, and once between calls of the heater.
class SensitivityProbe {
 public:
  /// The session must have a heater.
  explicit SensitivityProbe(Session& session);

  /// Comes before any heavy load, whose effect on the clock lingers for a second.
  void run_rested();
  void run_heated();

 private:
  Session& session_;
  std::vector<Cadence> cadences_;
  Cadence heater_;
};

}  // namespace perclock::internal
