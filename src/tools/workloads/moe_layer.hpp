#pragma once

#include "bench/workloads/recipe.hpp"
#include "bench/workloads/spec.hpp"

namespace perclock::internal {

/// `moe`: a whole layer of experts, with its sort. A is the tokens, and B the weights.
Recipe moe_recipe(const Spec& spec, const RecipeTarget& target);

/// The variants that the current GPU has.
std::vector<std::string> moe_variants(const Spec& spec, const RecipeTarget& target);

}  // namespace perclock::internal
