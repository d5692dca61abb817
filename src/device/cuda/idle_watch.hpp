#pragma once

#include <optional>

#include "core/recording.hpp"

namespace perclock::internal {

/// As Device::watch_idle, for the current context.
std::optional<OtherWork> watch_idle_context(double seconds);

}  // namespace perclock::internal
