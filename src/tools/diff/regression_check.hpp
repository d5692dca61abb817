#pragma once

// The regression check, for `diff` and for the pytest plug-in.

#include <filesystem>
#include <string_view>

#include "tools/diff/run_times.hpp"

namespace perclock::internal {

/// Throws InputError, which names the file, unless it holds timed cases.
RunTimes load_times(const std::filesystem::path& path);

/// Adds those of a list such as "missing,unlike". Throws InputError.
void allow(DiffRules& rules, std::string_view list);

double parse_spread(std::string_view text);

/// Adds a run's experiments to a study, under a name. It gains a number if it would otherwise name
/// two cases alike.
void gather(Study& all, const std::string& name, Study run);

/// Matches cases by name.
Diff diff_runs(const RunTimes& before, const RunTimes& after, const DiffRules& rules);

}  // namespace perclock::internal
