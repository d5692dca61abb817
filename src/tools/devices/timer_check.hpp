#pragma once

#include <array>
#include <vector>

#include "bench/model/result.hpp"
#include "tools/devices/survey.hpp"

namespace perclock::internal {

/// The steps of five chains of dependent instructions. A step always takes the same cycles.
inline constexpr std::array<int, 5> timer_check_steps{100'000, 100'000, 105'000, 500, 1500};

/// Checks an interleaved comparison of those chains against what their lengths imply.
std::vector<DeviceCheck> judge_timer(const Result& chains);

/// Checks a long window against the host's clock around it.
DeviceCheck judge_timer_rate(double window_s, double host_s);

}  // namespace perclock::internal
