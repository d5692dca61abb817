#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "bench/model/study.hpp"
#include "bench/run/job.hpp"

namespace perclock::internal {

/// Reads `KEY=V1,V2,...`. A bare `window` stands for 1 ms to 10 s.
Axis parse_axis(std::string_view text);

/// The plug-in or the script that a workload names.
std::optional<std::string> code_file_of(std::string_view workload);

/// Every combination of a design's values. It refuses (InputError) a value that no case can have.
/// A case that only this device or this combination rules out stays in, and is recorded when it
/// fails.
Experiment expand(const Design& design, const Request& request);

}  // namespace perclock::internal
