#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>

#include "perclock/types.hpp"

namespace perclock::internal {

/// All of y = x · weightsᵀ × column_scales × x_scale + bias but the weights.
/// A row of x is called a token, since the kernels turn the product round: weights are an MMA's A.
struct Operands {
  const float* column_scales = nullptr;  ///< one for each row of the weights; or else
  float global_scale = 1;                ///< this for all, which saves a wait for DRAM

  const void* x = nullptr;
  DType x_type = DType::bf16;
  int tokens = 0;
  std::int64_t x_stride = 0;       ///< in elements
  const float* x_scale = nullptr;  ///< may be null

  void* y = nullptr;
  DType y_type = DType::bf16;
  const void* bias = nullptr;  ///< of y's type; may be null
};

/// `Weights` has `rows`, `columns`, and `divisor()`, by which its unpacked values are too small.
template <class Weights>
struct ProductOf : Operands {
  Weights weights;
};

/// What the steps around a library's GEMM need to know of the weights.
struct Expanded {
  int rows = 0;
  int columns = 0;
  float unpacked_divisor = 1;

  __host__ __device__ float divisor() const { return unpacked_divisor; }
};

// For callers that repeat a shape, as a model's layers do: all checks and choices are made once.

/// x and y are contiguous, and they and the bias have one type.
struct CallShape {
  std::int64_t tokens = 0;
  DType type = DType::bf16;
  bool has_bias = false;
};

/// On the plan's GPU, which is the current one. Each is aligned as `linear` asks.
struct CallAddresses {
  void* x = nullptr;
  std::byte* weights = nullptr;
  void* bias = nullptr;
  void* y = nullptr;
  std::byte* workspace = nullptr;
};

/// It holds nothing of any weights' values, so it serves all that have one layout.
struct ShapePlan {
  std::size_t workspace_bytes = 0;
  std::function<void(const CallAddresses&, Stream)> launch;  ///< checks nothing
};

}  // namespace perclock::internal
