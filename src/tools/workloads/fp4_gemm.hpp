#pragma once

#include <string>
#include <vector>

#include "bench/workloads/recipe.hpp"
#include "bench/workloads/spec.hpp"
#include "kernels/fp4/variant.hpp"

namespace perclock::internal {

/// `nvfp4` and `mxfp4`: their `linear`, with B for its weights.
Recipe fp4_recipe(const Spec& spec, const RecipeTarget& target);
LinearProblem fp4_problem(const Spec& spec);

/// The variants that are worth trying for one, on the current GPU.
std::vector<std::string> fp4_variants(const Spec& spec, const RecipeTarget& target);

}  // namespace perclock::internal
