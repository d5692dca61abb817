#pragma once

#include "bench/engine/session.hpp"

namespace perclock::internal {

/// Sets each case's `dirty_share`, after the pilots.
///
/// A call ends with some of its output still in L2. In a loop, each call pays to write back what
/// earlier calls left, and leaves as much itself. So the flush before a cold call must leave L2 as
/// dirty as the call itself does. A read-only kernel then meets only clean lines, and a
/// compute-bound kernel hides its write-backs as it would in use.
void measure_dirty_shares(Session& session, Regime regime, int most_graphs);

}  // namespace perclock::internal
