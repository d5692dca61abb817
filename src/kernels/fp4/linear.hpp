#pragma once

#include "kernels/fp4/prepared.hpp"
#include "kernels/gemm/params.hpp"
#include "perclock/nvfp4.hpp"

namespace perclock::internal {

/// These implement the public functions `choose` and `linear`.
nvfp4::Choice choose_linear(const nvfp4::Activations& x, const PreparedWeights& weights,
                            const Array& out, const nvfp4::LinearOptions& options);
void launch_linear(const nvfp4::Activations& x, const PreparedWeights& weights, const Array& out,
                   const nvfp4::LinearOptions& options, Stream stream);

/// For the current GPU. With `quantizes_x`, each call first quantizes x with a dynamic scale.
ShapePlan plan_shape(const packed::Layout& weights, const CallShape& shape, bool quantizes_x);

}  // namespace perclock::internal
