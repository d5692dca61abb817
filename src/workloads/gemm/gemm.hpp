#pragma once

#include "core/environment.hpp"
#include "kernels/nvfp4/variant.hpp"
#include "workloads/recipe.hpp"
#include "workloads/spec.hpp"

namespace perclock::internal {

/// `gemm`: through cuBLASLt on a GPU, and through Eigen on the host.
Recipe gemm_recipe(const Spec& spec, DeviceKind device);

/// `grouped`: the same, once for each group.
Recipe grouped_recipe(const Spec& spec, DeviceKind device);

/// `nvfp4`: `nvfp4::linear`, with B for its weights.
Recipe nvfp4_recipe(const Spec& spec, DeviceKind device);
LinearProblem nvfp4_problem(const Spec& spec);

/// The variants that can run an `nvfp4`, on the current GPU.
std::vector<std::string> nvfp4_variants(const Spec& spec);

/// How many algorithms cuBLASLt ranks for a `gemm`, on the current GPU.
std::size_t count_gemm_algorithms(const Spec& spec);

}  // namespace perclock::internal
