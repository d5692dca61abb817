#pragma once

#include "kernels/gemm/product.hpp"
#include "kernels/nvfp4/packed.hpp"

namespace perclock::internal {

/// What the portable kernels compute. Every row of x is aligned to 16 bytes.
using Product = ProductOf<packed::Weights>;

}  // namespace perclock::internal
