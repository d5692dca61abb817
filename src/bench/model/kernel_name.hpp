#pragma once

#include <string>

#include "perclock/types.hpp"

namespace perclock::internal {

/// A templated kernel's name can run to thousands of characters. This leaves out its namespaces,
/// template arguments and parameters. Where the kernel is only a loop over a functor, as most of
/// PyTorch's are, it adds the functor: "vectorized_elementwise_kernel[add]".
std::string short_name(const Kernel& kernel);

}  // namespace perclock::internal
