#pragma once

#include "kernels/nvfp4/prepared.hpp"
#include "perclock/nvfp4.hpp"

namespace perclock::internal {

/// As the public functions `choose` and `linear`.
nvfp4::Choice choose_linear(const nvfp4::Activations& x, const PreparedWeights& weights,
                            const Array& out, const nvfp4::LinearOptions& options);
void launch_linear(const nvfp4::Activations& x, const PreparedWeights& weights, const Array& out,
                   const nvfp4::LinearOptions& options, Stream stream);

}  // namespace perclock::internal
