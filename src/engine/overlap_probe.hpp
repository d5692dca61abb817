#pragma once

#include "engine/session.hpp"

namespace perclock::internal {

/// With programmatic dependent launch, repeats of a call can run side by side, and their period is
/// then no call's time. This runs the user's code back to back, and with a stamp after each call.
/// If more than a launch's latency is hidden, the case's calls are kept apart from then on.
void probe_overlap(Session& session);

}  // namespace perclock::internal
