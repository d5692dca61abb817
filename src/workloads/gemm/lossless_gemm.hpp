#pragma once

#include "workloads/recipe.hpp"
#include "workloads/spec.hpp"

namespace perclock::internal {

/// `lossless`: `lossless::linear`, with B for its weights.
Recipe lossless_recipe(const Spec& spec, DeviceKind device);

}  // namespace perclock::internal
