#pragma once

#include "core/environment.hpp"
#include "workloads/recipe.hpp"
#include "workloads/spec.hpp"

namespace perclock::internal {

/// `gemm`: through cuBLASLt on a GPU, and through Eigen on the host.
Recipe gemm_recipe(const Spec& spec, DeviceKind device);

}  // namespace perclock::internal
