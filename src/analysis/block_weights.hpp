#pragma once

// How much each interleaved block of two cases counts, on a GPU. A mirrored order cancels a drift,
// but not a jump, which gives a block an error of about half its size. So a block counts by the
// inverse of its likely variance. Jumps are read within each case, never between the two.

#include <vector>

#include "analysis/blocks.hpp"

namespace perclock::internal {

std::vector<double> weights_by_clock(const std::vector<BlockMean>& base,
                                     const std::vector<BlockMean>& other);

/// These also discount a case's own slow calls, so no interval may rest on them.
std::vector<double> weights_by_clock_and_cycles(const std::vector<BlockMean>& base,
                                                const std::vector<BlockMean>& other);

}  // namespace perclock::internal
