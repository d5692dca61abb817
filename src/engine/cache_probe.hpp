#pragma once

#include "engine/session.hpp"

namespace perclock::internal {

/// Runs each case whose figure in `regime` is warm both after a flush and after itself. The gap
/// between the two is what the cache gives it. A list of callables is cold only if each has data of
/// its own, so there one callable runs both after a flush and after another.
void probe_cache_residence(Session& session, Regime regime);

}  // namespace perclock::internal
