#pragma once

// Argument checks for `prepare` and `linear`. Each throws InputError, which names the argument.

#include <cstddef>
#include <string_view>

#include "kernels/fp4/variant.hpp"
#include "kernels/gemm/arguments.hpp"
#include "perclock/nvfp4.hpp"

namespace perclock::internal {

/// The columns that share a scale.
int block_of(Fp4Kind kind);

/// Only shapes and types, so these need no GPU.
void check_extents(std::int64_t m, std::int64_t n, std::int64_t k, Fp4Kind kind = Fp4Kind::nvfp4);
void check_weights(const Fp4Shape& weights);
LinearProblem check_shapes(const nvfp4::Activations& x, int n, int k, const Array& out,
                           const std::optional<Array>& bias);

/// Checks that the matrix is on the target GPU, and is aligned.
void check_memory(std::string_view what, const Fp4Matrix& matrix, const Target& target);
std::vector<Span> checked_spans(const nvfp4::Activations& x, const Target& target);

}  // namespace perclock::internal
