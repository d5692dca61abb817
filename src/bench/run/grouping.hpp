#pragma once

// How an experiment is cut into runs, and how they share its budget.

#include <cstddef>
#include <string>
#include <vector>

#include "bench/model/study.hpp"

namespace perclock::internal {

/// How many of the candidates that are left go into the next group. Groups come out about equal.
std::size_t next_group_candidates(const Experiment& experiment, std::size_t candidates_left);

/// Makes the choices that must hold for all groups alike, and adds a note for each. Throws
/// InputError if the settings cannot be met.
void settle_settings(Experiment& experiment, DeviceKind device, std::vector<std::string>& notes);

/// Those of a group of `cases`, in an experiment whose settings have been settled.
Settings group_settings(const Experiment& experiment, std::size_t cases, DeviceKind device);

/// About the longest that its measuring takes. Empty with a count of calls.
std::optional<double> expected_length_s(const Experiment& experiment, DeviceKind device);

}  // namespace perclock::internal
