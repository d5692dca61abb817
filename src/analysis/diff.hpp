#pragma once

#include <string>

#include "core/diff.hpp"
#include "core/study.hpp"

namespace perclock::internal {

struct SavedRun {
  const Study& study;
  std::string source;
};

/// Matches cases by their experiment's name and their own.
Diff diff_runs(const SavedRun& before, const SavedRun& after, const DiffRules& rules);

}  // namespace perclock::internal
