#pragma once

#include "kernels/gemm/params.hpp"
#include "kernels/nvfp4/packed.hpp"

namespace perclock::internal {

/// The portable kernels' parameters. Every row of x is aligned to 16 bytes.
using Nvfp4Params = GemmParams<packed::Weights>;

}  // namespace perclock::internal
