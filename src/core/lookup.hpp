#pragma once

// Finds what a user asks a result for. Both APIs answer through these.

#include <cstddef>
#include <optional>
#include <string_view>

#include "core/result.hpp"

namespace perclock::internal {

/// Sustained, unless the run ended so early that interleaved has more to say. Empty if neither has.
std::optional<Regime> deciding_regime(const Result& result);

// Each gives an index into the result's list, or throws InputError. The name may be empty if there
// is only one to choose, and the regime is by default the deciding one.
std::size_t measurement_index(const Result& result, std::string_view name,
                              std::optional<Regime> regime);
std::size_t comparison_index(const Result& result, std::string_view candidate,
                             std::optional<Regime> regime);

}  // namespace perclock::internal
