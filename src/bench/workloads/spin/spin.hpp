#pragma once

#include "bench/workloads/recipe.hpp"
#include "bench/workloads/spec.hpp"

namespace perclock::internal {

/// `spin,steps=N`: a chain of N dependent steps, whose cycles are proportional to N.
Recipe spin_recipe(const Spec& spec, const RecipeTarget& target);

}  // namespace perclock::internal
