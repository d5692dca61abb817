#pragma once

#include "bench/run/study_runner.hpp"
#include "perclock/options.hpp"

namespace perclock::internal {

/// The words that this process was started with.
std::vector<std::string> this_command();

/// What both APIs start from: a request with no cases yet. Throws InputError, naming the option.
Request request_from(Job job, const Options& options);

/// The same for a sweep or a tuning. Without a workload, the caller must add `make_case`.
StudyRequest study_request_from(
    Job job, const Options& options, const std::optional<std::string>& workload,
    const std::vector<std::pair<std::string, std::vector<std::string>>>& over);

}  // namespace perclock::internal
