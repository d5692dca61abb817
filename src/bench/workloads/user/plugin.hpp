#pragma once

#include "bench/workloads/recipe.hpp"
#include "bench/workloads/spec.hpp"

namespace perclock::internal {

/// `so,path=kernel.so,...`: a user's kernel behind perclock/plugin.h.
Recipe plugin_recipe(const Spec& spec, const RecipeTarget& target);

}  // namespace perclock::internal
