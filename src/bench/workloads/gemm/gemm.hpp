#pragma once

#include "bench/model/environment.hpp"
#include "bench/workloads/recipe.hpp"
#include "bench/workloads/spec.hpp"

namespace perclock::internal {

/// `gemm`: through cuBLASLt on a GPU, and through Eigen on the host.
Recipe gemm_recipe(const Spec& spec, const RecipeTarget& target);

/// `grouped`: the same, once for each group.
Recipe grouped_recipe(const Spec& spec, const RecipeTarget& target);

/// The ranks of the algorithms that cuBLASLt offers for a `gemm`, on the current GPU.
std::vector<std::string> gemm_algorithms(const Spec& spec, const RecipeTarget& target);

}  // namespace perclock::internal
