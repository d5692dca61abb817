#pragma once

#include "bench/model/environment.hpp"
#include "bench/workloads/recipe.hpp"
#include "bench/workloads/spec.hpp"

namespace perclock::internal {

/// `read,bytes=N`: sums a buffer.
Recipe read_memory_recipe(const Spec& spec, const RecipeTarget& target);

/// `copy,bytes=N`: copies a buffer, so that twice N bytes move.
Recipe copy_memory_recipe(const Spec& spec, const RecipeTarget& target);

}  // namespace perclock::internal
