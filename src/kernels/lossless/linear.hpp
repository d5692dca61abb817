#pragma once

#include "kernels/gemm/params.hpp"
#include "kernels/lossless/ablation.hpp"
#include "kernels/lossless/packed.hpp"

namespace perclock::internal {

using LosslessOptions = perclock::lossless::LinearOptions;

/// Throws InputError if `linear` cannot take that M.
void check_token_count(std::int64_t m);

/// These implement the public functions.
nvfp4::Choice choose_linear(const Array& x, const PackedWeights& weights, const Array& out,
                            const LosslessOptions& options);
void launch_linear(const Array& x, const PackedWeights& weights, const Array& out,
                   const LosslessOptions& options, Stream stream,
                   lossless::Ablation ablation = lossless::Ablation::none);

/// For the current GPU. It does not look at the image's bytes.
ShapePlan plan_shape(const lossless::Image& weights, const CallShape& shape);

}  // namespace perclock::internal
