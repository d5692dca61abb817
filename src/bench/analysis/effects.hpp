#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "bench/model/study.hpp"

namespace perclock::internal {

/// What one factor does: its best value against its worst, averaged over the other factors.
struct Effect {
  std::string key;
  std::string best;
  std::string worst;
  double speedup = 1;
  std::optional<double> cycle_speedup;  ///< the rest is the clock's
  Verdict verdict = Verdict::unresolved;
  bool per_work = false;  ///< the cases do different amounts, so this compares their rates
};

/// Of each factor that was measured at two values or more, the largest first.
std::vector<Effect> effects_in(const Study& study, std::size_t experiment);

/// The fastest case against the slowest, by their names, if they are clearly apart.
std::optional<Effect> spread_in(const Study& study, std::size_t experiment);

}  // namespace perclock::internal
