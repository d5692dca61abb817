#pragma once

#include "workloads/recipe.hpp"
#include "workloads/spec.hpp"

namespace perclock::internal {

/// `spin,steps=N`: a chain of N dependent steps, whose cycles are proportional to N.
Recipe spin_recipe(const Spec& spec);

}  // namespace perclock::internal
