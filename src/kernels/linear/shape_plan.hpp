#pragma once

// For callers that repeat a shape, as a model's layers do: all checks and choices are made once.

#include <cstddef>
#include <cstdint>
#include <functional>

#include "perclock/types.hpp"

namespace perclock::internal {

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
