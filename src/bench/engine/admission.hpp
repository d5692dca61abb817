#pragma once

// What happens to a case outside its timed windows: it is checked, watched and given a launch.

#include "bench/device/device.hpp"
#include "bench/engine/session.hpp"

namespace perclock::internal {

/// Before timing: runs each case and checks it, watches the user's code through a few plain calls,
/// and chooses how each case is launched. Given a count of calls, it makes equally many whatever it
/// sees, so that the ranks of a collective stay in step.
void admit_cases(Session& session);

/// From now on every case is launched by plain calls.
void give_up_graphs(Session& session);

/// Before timing and after it: whether another thread of the process is using the GPU.
void watch_for_other_work(Session& session);

/// After timing: poisons each case's outputs, and checks one more call, launched as the timed ones
/// were. A kernel that has stopped doing its work fails here.
void check_outputs_again(Session& session);

/// After timing: calls that work in place drift to other values, and those are what was timed.
void reread_operands(Session& session);

/// After timing, since nothing depends on them: the kernels of perclock's own workloads.
void trace_built_in_cases(Session& session);

/// The length of a window with no call in it, which every window holds once.
double measure_stamp_cost_s(Device& device, Launch launch);

}  // namespace perclock::internal
