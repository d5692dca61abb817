#pragma once

// Plain calls of the user's code, which show what a graph or a gate would hide. Given a count of
// calls, all this makes equally many whatever it sees, so that the ranks of a collective stay in
// step.

#include <cstddef>
#include <optional>

#include "bench/engine/session.hpp"

namespace perclock::internal {

/// The least that a call took on the GPU, in a few tries.
struct CallCost {
  double time_s = 0;
  double cycles = 0;
};

/// Sets the case's `eager` and `trace`. Returns the cost of a gated call, if it is short.
std::optional<CallCost> watch_case(Session& session, std::size_t index);

/// What one call of a case puts on the GPU.
Known<Trace> trace_case(Session& session, std::size_t index);

/// Whether its calls wait for the GPU, or take the host so long that a gate would give up.
bool outlasts_blocking(const Case& each);

/// Throws NotReplayable unless a replayed call of `nodes` nodes costs about what a plain one did.
void check_replay(Session& session, std::size_t index, const CallCost& plain, int nodes);

}  // namespace perclock::internal
