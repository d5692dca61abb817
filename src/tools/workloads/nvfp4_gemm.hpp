#pragma once

#include <string>
#include <vector>

#include "bench/workloads/recipe.hpp"
#include "bench/workloads/spec.hpp"
#include "kernels/nvfp4/variant.hpp"

namespace perclock::internal {

/// `nvfp4`: `nvfp4::linear`, with B for its weights.
Recipe nvfp4_recipe(const Spec& spec, const RecipeTarget& target);
LinearProblem nvfp4_problem(const Spec& spec);

/// The variants that can run an `nvfp4`, on the current GPU.
std::vector<std::string> nvfp4_variants(const Spec& spec, const RecipeTarget& target);

}  // namespace perclock::internal
