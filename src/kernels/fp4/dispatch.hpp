#pragma once

// Which variant runs a problem, and why. These are pure functions.

#include <map>
#include <optional>
#include <span>
#include <string>

#include "kernels/fp4/tuning_table.hpp"
#include "kernels/fp4/variant.hpp"

namespace perclock::internal {

/// The variants that a GPU cannot run at all, each with the reason.
using UnavailableVariants = std::map<Variant, std::string>;

/// Why the variant cannot run the problem, if it cannot.
std::optional<std::string> why_unsupported(Variant variant, const LinearProblem& problem,
                                           const UnavailableVariants& unavailable);

struct Decision {
  Variant variant = Variant::mma;
  std::string reason;
};

/// Tries, in order: the first table with this shape; the nearest tuned shape; a heuristic.
Decision dispatch(const LinearProblem& problem, const std::string& arch,
                  const UnavailableVariants& unavailable, std::span<const TuningTable> tables);

}  // namespace perclock::internal
