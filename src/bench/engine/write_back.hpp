#pragma once

#include "bench/engine/session.hpp"

namespace perclock::internal {

/// Sets each case's `dirty_share`, after the pilots.
///
/// A call ends with some of its output still in L2. In a stream of calls, each pays for writing
/// back what earlier ones left, and leaves as much itself. So the flush before a cold call must
/// leave that share of L2 dirty which the call does not change. A reader then meets clean lines
/// alone, and a kernel that computes for long hides its write-backs as it would in use.
void measure_dirty_shares(Session& session, Regime regime);

}  // namespace perclock::internal
