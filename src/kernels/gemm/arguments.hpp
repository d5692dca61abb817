#pragma once

// What every `linear` refuses. Each throws InputError, which names the argument.

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "kernels/gemm/workspace.hpp"

namespace perclock::internal {

// These look only at shapes and types, and so need no GPU.

/// Its rows must be a multiple of `stride_multiple` elements apart.
void check_tokens(const Array& x, int k, int stride_multiple);
void check_outputs(std::int64_t m, int n, const Array& out, const std::optional<Array>& bias);

/// That it has the shape, and that the elements of a row lie side by side.
void check_shape(std::string_view what, const Array& array, const std::vector<std::int64_t>& shape);

/// In elements.
std::int64_t row_stride_of(const Array& matrix);

/// Throws DeviceError, which says that `user` needs one.
void require_gpu(std::string_view user);

/// The same unless the current GPU is sm_80 or newer.
void require_sm80(std::string_view user);

struct Target {
  int device = 0;
  bool is_captured = false;  ///< what a graph allocates lies nowhere until the graph runs
};

/// Of a call on weights that lie on that GPU, which must be the current one.
Target target_of(int device, Stream stream);

/// That it lies on that GPU, and is aligned.
void check_memory(std::string_view what, const void* address, std::size_t alignment,
                  const Target& target);

struct Span {
  const char* what;
  const void* start;
  std::size_t bytes;
};

/// Checks the memory of an array of 16-bit elements.
Span checked_span(const char* what, const Array& array, const Target& target);

/// The rest of a call's memory, and that it writes nothing that it also reads.
void check_memory(const std::vector<Span>& x, const Array& out, const std::optional<Array>& bias,
                  const Workspace& workspace, const Target& target);

}  // namespace perclock::internal
