#pragma once

#include <functional>
#include <string>
#include <vector>

#include "bench/run/job.hpp"
#include "tools/peak/probes/table.hpp"
#include "tools/peak/result.hpp"

namespace perclock::internal {

struct PeakRequest {
  Request common;                  ///< its device, seed, command, and the sustained runs' budget
  std::vector<std::string> names;  ///< without any, all probes run, and the headline ones sustained
  bool sustain = true;

  /// Told what is under way, between the runs that the observer hears of.
  std::function<void(const std::string&)> on_step = [](const std::string& /*step*/) {};
};

/// Needs no GPU. With `count_sass`, it compiles and disassembles them. Throws InputError or
/// DeviceError.
PeakResult list_probes(const std::vector<std::string>& names, const Arch& arch, bool count_sass);

/// Until measuring starts, a failure throws. After that the result comes back, marked incomplete.
PeakResult run_peak(const PeakRequest& request, const Observer& observer = {});

}  // namespace perclock::internal
