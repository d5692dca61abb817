#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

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

}  // namespace perclock::internal
