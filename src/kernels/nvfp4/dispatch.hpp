#pragma once

// Which variant runs a problem, and why. These are pure functions.

#include <map>
#include <optional>
#include <span>
#include <string>

#include "kernels/nvfp4/tuning_table.hpp"
#include "kernels/nvfp4/variant.hpp"

namespace perclock::internal {

/// The variants that a card cannot run at all, each with the reason.
using Absences = std::map<Variant, std::string>;

/// Why the variant cannot run the problem, if it cannot.
std::optional<std::string> obstacle_to(Variant variant, const LinearProblem& problem,
                                       const Absences& absences);

struct Decision {
  Variant variant = Variant::mma;
  std::string reason;
};

/// By the first table that has the shape; else by the nearest shape in any; else by rule.
Decision dispatch(const LinearProblem& problem, const std::string& arch, const Absences& absences,
                  std::span<const TuningTable> tables);

}  // namespace perclock::internal
