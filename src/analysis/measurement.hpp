#pragma once

#include <cstddef>

#include "core/recording.hpp"
#include "core/result.hpp"

namespace perclock::internal {

Measurement measure_case(const Recording& recording, std::size_t case_index, Regime regime);

}  // namespace perclock::internal
