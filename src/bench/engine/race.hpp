#pragma once

#include "bench/engine/session.hpp"

namespace perclock::internal {

/// Finds the fastest of an autotuner's candidates, in about the time that the tuner itself would
/// take. All start interleaved in balanced order, and clear losers drop out. If they come near the
/// power limit, the best few then run sustained, since a kernel's power moves its clock.
/// analysis/race.hpp reads the outcome.
Ending run_race(Session& session);

}  // namespace perclock::internal
