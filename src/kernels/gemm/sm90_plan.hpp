#pragma once

// Tile sizes, split-K and stream-K for the wgmma kernel. These are pure functions.

#include <optional>
#include <string>

#include "kernels/gemm/sm90_wgmma.hpp"

namespace perclock::internal {

struct WgmmaProblem {
  int m = 0;
  int n = 0;
  int k = 0;
  bool has_workspace = true;  ///< for stream-K

  auto operator<=>(const WgmmaProblem&) const = default;
};

/// The fastest plan according to a cost model. `panels`, if given, fixes the panels per block.
WgmmaPlan plan_wgmma(const WgmmaProblem& problem, const WgmmaOccupancy& limits,
                     std::optional<int> panels = {});

std::string to_string(const WgmmaPlan& plan);

}  // namespace perclock::internal
