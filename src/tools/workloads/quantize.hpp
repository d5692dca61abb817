#pragma once

#include "bench/workloads/recipe.hpp"
#include "bench/workloads/spec.hpp"

namespace perclock::internal {

/// `quantize,shape=MxK`: a matrix to NVFP4.
Recipe quantize_recipe(const Spec& spec, const RecipeTarget& target);

}  // namespace perclock::internal
