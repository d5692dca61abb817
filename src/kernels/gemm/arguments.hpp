#pragma once

// Argument checks that every `linear` uses. Each throws InputError, which names the argument.

#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "kernels/gemm/workspace.hpp"

namespace perclock::internal {

// These look only at shapes and types, and so need no GPU.

/// The row stride must be a multiple of `stride_multiple` elements.
void check_tokens(const Array& x, int k, int stride_multiple);
void check_outputs(std::int64_t m, int n, const Array& out, const std::optional<Array>& bias);

/// Checks the shape, and that each row is contiguous.
void check_shape(std::string_view what, const Array& array, const std::vector<std::int64_t>& shape);

/// In elements.
std::int64_t row_stride_of(const Array& matrix);

/// Without a GPU, throws a DeviceError that names `user`.
void require_gpu(std::string_view user);

/// Throws likewise if the current GPU is older than sm_80.
void require_sm80(std::string_view user);

struct Target {
  int device = 0;
  bool is_captured = false;  ///< a graph's allocations are not mapped until it runs
};

/// `device` holds the weights, and must be the current GPU.
Target target_of(int device, Stream stream);

/// Checks that the address is on the target GPU, and is aligned.
void check_memory(std::string_view what, const void* address, std::size_t alignment,
                  const Target& target);

struct Span {
  const char* what;
  const void* start;
  std::size_t bytes;
};

/// Checks the memory of an array of 16-bit elements.
Span checked_span(const char* what, const Array& array, const Target& target);

/// Checks the other arguments' memory, and that no output overlaps another argument.
void check_memory(const std::vector<Span>& x, const Array& out, const std::optional<Array>& bias,
                  const Workspace& workspace, const Target& target);

}  // namespace perclock::internal
