#pragma once

#include <cstdint>
#include <optional>

#include "analysis/tuning.hpp"
#include "core/study.hpp"

namespace perclock::internal {

enum class ExitCode : std::uint8_t {
  done = 0,
  failed_check = 1,  ///< a wrong output, or a regression
  bad_input = 2,
  environment_failed = 3,
  interrupted = 130,
};

inline ExitCode exit_code_of(const Stop& stop) {
  return stop.cause == Stop::Cause::failed ? ExitCode::environment_failed : ExitCode::interrupted;
}

inline ExitCode exit_code_of(const Study& study) {
  if (study.stop) return exit_code_of(*study.stop);
  // A tuning expects some candidates to be wrong, and drops them.
  if (study.job == Job::tune) return pick_of(study) ? ExitCode::done : ExitCode::environment_failed;
  const auto is_wrong = [](const Group& each) {
    return has_finding(each.result, FindingCode::wrong_output);
  };
  if (std::ranges::any_of(study.groups, is_wrong)) return ExitCode::failed_check;
  return study.groups.empty() ? ExitCode::environment_failed : ExitCode::done;
}

}  // namespace perclock::internal
