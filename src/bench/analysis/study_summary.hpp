#pragma once

#include <optional>
#include <string>
#include <vector>

#include "bench/model/study_rows.hpp"

namespace perclock::internal {

/// The answer of any job, in sentences.
std::vector<std::string> summarise(const Study& study);

/// The workload that runs a case again, with the library's choice spelt out. Empty for a callable.
std::optional<std::string> workload_to_use(const Row& row);

}  // namespace perclock::internal
