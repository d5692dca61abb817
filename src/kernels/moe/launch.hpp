#pragma once

#include "kernels/gemm/arguments.hpp"
#include "kernels/moe/plan.hpp"

namespace perclock::internal::experts {

/// The current one. Its first call loads the kernels, and so must precede a capture.
Gpu current_gpu_for(const Format& format);

struct Layer {
  Layout layout;
  ActivationParams activation;
  std::byte* image = nullptr;
};

struct CallTypes {
  DType x = DType::bf16;
  DType ids = DType::int32;
  DType weights = DType::f32;
};

/// Throws InputError for types that the kernels do not take, or that cannot hold these weights.
void check_types(const Layout& layout, const CallTypes& types);

/// Pointers on the current GPU, each aligned as `forward` requires.
struct Call {
  CallTypes types;
  void* x = nullptr;
  std::int64_t x_stride = 0;
  const std::byte* ids = nullptr;
  const std::byte* weights = nullptr;
  void* y = nullptr;
  Workspace workspace;
};

/// Throws InputError for memory that is misaligned, on another device, or overlaps an output.
void check_memory(const Layout& layout, const Plan& plan, const Call& call, const Target& target);

/// It checks nothing.
void launch_layer(const Layer& layer, const Plan& plan, const Call& call, Stream stream);

}  // namespace perclock::internal::experts
