#pragma once

#include <string>
#include <vector>

#include "bench/model/study.hpp"

namespace perclock::internal {

/// How each case does against its baseline, over the sizes of one experiment, or else of all.
/// Nothing, if no two cases share a size.
std::vector<std::string> summarise_sizes(const Study& study, const Experiment* only);

}  // namespace perclock::internal
