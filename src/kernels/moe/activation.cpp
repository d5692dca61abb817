#include "kernels/moe/activation.hpp"

#include <numbers>

#include "base/format.hpp"

namespace perclock::internal::experts {

ActivationParams activation_of(Activation kind, std::optional<float> limit,
                               std::optional<float> alpha) {
  if (limit && kind == Activation::relu2)
    throw InputError("limit: it clamps a gate, and relu2 has none");
  if (limit && (std::isnan(*limit) || *limit <= 0))
    throw InputError(formatted("limit={}: it must be positive", *limit));
  if (alpha && kind != Activation::clamped_swiglu)
    throw InputError(formatted("alpha: clamped_swiglu has one, and {} has none", name_of(kind)));
  if (alpha && !std::isfinite(*alpha))
    throw InputError(formatted("alpha={}: it must be finite", *alpha));

  if (kind == Activation::clamped_swiglu)
    return {.kind = kind, .limit = limit.value_or(7), .alpha = alpha.value_or(1.702F), .shift = 1};
  ActivationParams params{.kind = kind, .limit = limit.value_or(INFINITY)};
  if (kind == Activation::gelu_tanh) {  // (1 + tanh z) / 2 is sigmoid(2z)
    params.alpha = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
    params.cubic = 0.044715F * params.alpha;
  }
  return params;
}

}  // namespace perclock::internal::experts
