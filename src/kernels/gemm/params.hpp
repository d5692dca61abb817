#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>

#include "perclock/types.hpp"

namespace perclock::internal {

/// The operands of y = x · weightsᵀ × column_scales × x_scale + bias, except the weights. A *token*
/// is a row of x. Kernels swap A and B: weights are the MMA's A, and a B fragment is 8 tokens.
struct Operands {
  const float* column_scales = nullptr;  ///< one per weight row; if null,
  float global_scale = 1;                ///< this one applies, which saves a DRAM load

  const void* x = nullptr;
  DType x_type = DType::bf16;
  int tokens = 0;
  std::int64_t x_stride = 0;       ///< in elements
  const float* x_scale = nullptr;  ///< may be null

  void* y = nullptr;
  DType y_type = DType::bf16;
  const void* bias = nullptr;  ///< of y's type; may be null

  std::optional<bool> dependent_launch = {};  ///< for the host, as in nvfp4::LinearOptions
};

/// `Weights` has `rows`, `columns` and `divisor()`. Its dequantized values are too small by that.
template <class Weights>
struct GemmParams : Operands {
  Weights weights;
};

/// What the kernels before and after a cuBLASLt call need to know about the weights.
struct DequantizedWeights {
  int rows = 0;
  int columns = 0;
  float dequant_divisor = 1;

  __host__ __device__ float divisor() const { return dequant_divisor; }
};

// For callers that repeat a shape, as a model's layers do: checks and dispatch run only once.

/// x and y are contiguous, and they and the bias have one type.
struct CallShape {
  std::int64_t tokens = 0;
  DType type = DType::bf16;
  bool has_bias = false;
};

/// Pointers on the plan's GPU, which must be current. Each is aligned as `linear` requires.
struct CallAddresses {
  void* x = nullptr;
  std::byte* weights = nullptr;
  void* bias = nullptr;
  void* y = nullptr;
  std::byte* workspace = nullptr;
};

/// It does not depend on the weights' values, so all weights with the same layout can use it.
struct ShapePlan {
  std::size_t workspace_bytes = 0;
  std::function<void(const CallAddresses&, Stream)> launch;  ///< checks nothing
};

}  // namespace perclock::internal
