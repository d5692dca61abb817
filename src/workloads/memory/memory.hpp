#pragma once

#include "core/environment.hpp"
#include "workloads/recipe.hpp"
#include "workloads/spec.hpp"

namespace perclock::internal {

/// `read,bytes=N`: sums a buffer.
Recipe read_memory_recipe(const Spec& spec, DeviceKind device);

/// `copy,bytes=N`: copies a buffer, so that twice N bytes move.
Recipe copy_memory_recipe(const Spec& spec, DeviceKind device);

}  // namespace perclock::internal
