#pragma once

#include "bench/workloads/recipe.hpp"
#include "bench/workloads/spec.hpp"

namespace perclock::internal {

/// `lossless`: `lossless::linear`, with B for its weights.
Recipe lossless_recipe(const Spec& spec, const RecipeTarget& target);

}  // namespace perclock::internal
