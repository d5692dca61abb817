#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

#include "bench/model/enums.hpp"

namespace perclock::internal {

/// The settings that make up one of cuBLASLt's algorithms.
PERCLOCK_ENUM(AlgorithmField, id, tile, stages, splitk, reduction, swizzle, custom, inner, cluster)

/// Indexed by AlgorithmField. Unlike a rank, it does not depend on the heuristics.
using AlgorithmConfig = std::array<std::int64_t, names(AlgorithmField{}).size()>;

/// A rank in cuBLASLt's heuristics, from 0, or a full configuration.
using AlgorithmChoice = std::variant<std::size_t, AlgorithmConfig>;

inline constexpr std::size_t max_ranked_algorithms = 64;

/// Reads "3" or "id66:tile23:stages35:splitk1:reduction0:swizzle0:custom1:inner0:cluster3".
AlgorithmChoice parse_algorithm(std::string_view text);

std::string to_string(const AlgorithmChoice& choice);

}  // namespace perclock::internal
