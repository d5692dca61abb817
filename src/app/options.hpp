#pragma once

#include "app/job.hpp"
#include "perclock/options.hpp"

namespace perclock::internal {

/// What both APIs start from: a request with no cases yet. Throws InputError, naming the option.
Request request_from(Job job, const Options& options);

}  // namespace perclock::internal
