#pragma once

#include <cstdint>

#include "kernels/nvfp4/packed.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {

/// What the portable kernels compute: y = x · weightsᵀ × column_scales × x_scale + bias.
/// A row of x is called a token, since the kernels turn the product round: weights are an MMA's A.
struct Product {
  packed::Weights weights;
  const float* column_scales = nullptr;  ///< one for each row of the weights; or else
  float global_scale = 1;                ///< this for all, which saves a wait for DRAM

  const void* x = nullptr;  ///< every row is aligned to 16 bytes
  DType x_type = DType::bf16;
  int tokens = 0;
  std::int64_t x_stride = 0;       ///< in elements
  const float* x_scale = nullptr;  ///< may be null

  void* y = nullptr;
  DType y_type = DType::bf16;
  const void* bias = nullptr;  ///< of y's type; may be null
};

}  // namespace perclock::internal
