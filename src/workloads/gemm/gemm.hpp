#pragma once

#include "core/environment.hpp"
#include "workloads/recipe.hpp"
#include "workloads/spec.hpp"

namespace perclock::internal {

/// `gemm`: through cuBLASLt on a GPU, and through Eigen on the host.
Recipe gemm_recipe(const Spec& spec, const RecipeTarget& target);

/// `grouped`: the same, once for each group.
Recipe grouped_recipe(const Spec& spec, const RecipeTarget& target);

/// How many algorithms cuBLASLt ranks for a `gemm`, on the current GPU.
std::size_t count_gemm_algorithms(const Spec& spec, const RecipeTarget& target);

}  // namespace perclock::internal
