#pragma once

#include <cstdint>
#include <optional>

#include "core/result.hpp"

namespace perclock::internal {

enum class ExitCode : std::uint8_t {
  done = 0,
  wrong_output = 1,
  bad_input = 2,
  environment_failed = 3,
  interrupted = 130,
};

inline ExitCode exit_code_of(const Result& result) {
  if (const std::optional<Stop>& stop = result.recording.stop) {
    return stop->cause == Stop::Cause::failed ? ExitCode::environment_failed
                                              : ExitCode::interrupted;
  }
  return has_finding(result, FindingCode::wrong_output) ? ExitCode::wrong_output : ExitCode::done;
}

}  // namespace perclock::internal
