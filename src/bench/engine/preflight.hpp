#pragma once

// The steps around a case's timed windows: check its output, observe it, and choose its launch.

#include "bench/device/device.hpp"
#include "bench/engine/session.hpp"

namespace perclock::internal {

/// Before timing: runs and checks each case, observes a few plain calls of the user's code, and
/// chooses each case's launch. With `calls` set, it always makes the same number of calls, so that
/// the ranks of a collective stay in step.
/// A `lean` one traces nothing and captures nothing, for autotuners.
void run_preflight(Session& session, bool lean);

/// From now on every case is launched by plain calls.
void give_up_graphs(Session& session);

/// Before timing and after it: whether another thread of the process is using the GPU.
void watch_for_other_work(Session& session);

/// After timing: poisons each case's outputs, and checks one more call, launched as the timed ones
/// were. A kernel that has stopped doing its work fails here.
void check_outputs_again(Session& session);

/// After timing: calls that work in place drift to other values, and those are what was timed.
void reread_operands(Session& session);

/// Traces the kernels of the built-in workloads. Nothing depends on that, so it follows timing.
void trace_built_in_cases(Session& session);

/// The length of a window with no call in it, which every window holds once.
double measure_stamp_cost_s(Device& device, Launch launch);

}  // namespace perclock::internal
