#pragma once

#include "bench/engine/plan.hpp"
#include "bench/engine/session.hpp"
#include "bench/model/recording.hpp"

namespace perclock::internal {

/// How fast is one call on a rested GPU? Takes single cold calls of the first case, each a block of
/// its own. It rests before and between them, so that whatever ran earlier, and however much power
/// the case draws, it meets the clock in the same state. At the top clock there is nothing to rest
/// from, and it ends early.
Ending run_burst(Session& session, const Burst& burst);

}  // namespace perclock::internal
