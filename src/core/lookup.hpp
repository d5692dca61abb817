#pragma once

#include <optional>

#include "core/result.hpp"

namespace perclock::internal {

/// The regime whose answer leads: the last, unless the run ended so early that the one before has
/// more to say. Empty if none has.
std::optional<Regime> deciding_regime(const Result& result);

}  // namespace perclock::internal
