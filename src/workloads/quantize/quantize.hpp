#pragma once

#include "workloads/recipe.hpp"
#include "workloads/spec.hpp"

namespace perclock::internal {

/// `quantize,shape=MxK`: a matrix to NVFP4.
Recipe quantize_recipe(const Spec& spec, DeviceKind device);

}  // namespace perclock::internal
