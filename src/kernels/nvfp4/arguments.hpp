#pragma once

// What `prepare` and `linear` refuse. Each throws InputError, which names the argument.

#include <cstddef>
#include <string_view>

#include "kernels/nvfp4/variant.hpp"
#include "perclock/nvfp4.hpp"

namespace perclock::internal {

/// Only shapes and types, so these need no GPU.
void check_extents(std::int64_t m, std::int64_t n, std::int64_t k);
void check_weights(const nvfp4::Quantized& weights);
LinearProblem check_shapes(const nvfp4::Activations& x, int n, int k, const Array& out,
                           const std::optional<Array>& bias);

/// In elements.
std::int64_t row_stride_of(const Array& matrix);

struct Target {
  int device = 0;
  bool is_captured = false;  ///< what a graph allocates lies nowhere until the graph runs
};

/// That it lies on that GPU, and is aligned.
void check_memory(std::string_view what, const void* address, std::size_t alignment,
                  const Target& target);
void check_memory(std::string_view what, const nvfp4::Quantized& matrix, const Target& target);

/// All of a call's arrays, and that it writes nothing that it also reads.
void check_memory(const nvfp4::Activations& x, const Array& out,
                  const nvfp4::LinearOptions& options, const Target& target);

}  // namespace perclock::internal
