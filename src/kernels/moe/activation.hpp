#pragma once

#include <cuda_runtime_api.h>

#include <cmath>
#include <optional>

#include "base/names.hpp"
#include "perclock/moe.hpp"

namespace perclock::moe {

constexpr auto names(Activation /*tag*/) {
  using enum Activation;
  return internal::names_by_value<Activation>({{silu, "silu"},
                                               {gelu, "gelu"},
                                               {gelu_tanh, "gelu_tanh"},
                                               {clamped_swiglu, "clamped_swiglu"},
                                               {relu2, "relu2"}});
}

}  // namespace perclock::moe

namespace perclock::internal::experts {

using moe::Activation;

/// Every gate but the exact GELU is gate × sigmoid(alpha × gate + cubic × gate³) × (up + shift).
struct ActivationParams {
  Activation kind = Activation::silu;
  float limit = INFINITY;
  float alpha = 1;
  float cubic = 0;
  float shift = 0;

  __host__ __device__ bool is_gated() const { return kind != Activation::relu2; }
};

/// Throws InputError for a limit or an alpha that is invalid, or that this activation lacks.
ActivationParams activation_of(Activation kind, std::optional<float> limit,
                               std::optional<float> alpha);

}  // namespace perclock::internal::experts
