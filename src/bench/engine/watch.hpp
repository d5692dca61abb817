#pragma once

// Observes the user's code for what a graph or a blocking kernel would hide, once it has compiled
// and been checked:
// 1. Three plain calls show whether the GPU is busy once the stream is idle.
// 2. Two calls behind a blocking kernel show whether the code waits for the GPU. If it does only at
//    times, it gets windows of one call, and a blocking kernel that times out after about 20 ms.
// 3. Three calls under CUPTI give its kernels and any escaped work.
// 4. Eight blocked calls in a row, if each is under 5 ms, give the host's time in a loop. Without
//    CUPTI, four of them span every stream.
// With `calls` set, the number of calls is fixed, so that the ranks of a collective stay in step.

#include <cstddef>
#include <optional>
#include <vector>

#include "bench/engine/session.hpp"

namespace perclock::internal {

/// The least that a call took on the GPU, in a few tries.
struct CallCost {
  double time_s = 0;
  double cycles = 0;
};

/// Takes the first two steps, and sets the case's `eager`. Returns about how long a call takes.
double watch_for_waits(Session& session, std::size_t index);

/// Sets the case's `eager` and `trace`. Returns the cost of a gated call, if it is short.
std::optional<CallCost> watch_case(Session& session, std::size_t index);

/// A host's speed drifts by tens of percent within a second. So if these cases' host times differ
/// by that much, this takes them again, in turns. Their calls must not wait, and must take the GPU
/// less time than the host, so that no launch waits for a full queue.
void compare_host_times(Session& session, std::vector<std::size_t> watched);

/// What one call of a case puts on the GPU.
Known<Trace> trace_case(Session& session, std::size_t index);

/// Whether its calls wait for the GPU, or take the host so long that a blocking kernel times out.
bool outlasts_blocking(const Case& each);

/// Throws NotReplayable unless a replayed call of `nodes` nodes costs about what a plain one did.
void check_replay(Session& session, std::size_t index, const CallCost& plain, int nodes);

}  // namespace perclock::internal
