#pragma once

// We have no card that runs the native variants, so each must prove itself on the user's.

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "kernels/nvfp4/card.hpp"

namespace perclock::internal {

/// The bits that a variant gives for a W4A4 product. Its sums are exact, so all variants must
/// agree.
using Trial = std::function<std::vector<std::uint16_t>(Variant, const LinearProblem&)>;

Trial trial_on_gpu(const Card& card);

/// Without the natives that fail the trial or disagree with `mma`. Each of those is warned of.
Card vetted(Card card, const Trial& trial, const std::function<void(const std::string&)>& warn);

/// The current GPU's, surveyed on first use. Its natives are vetted when they are first asked for,
/// so that one which faults cannot harm those who never use it. Warnings go to standard error.
std::shared_ptr<const Card> current_card(bool with_natives);

}  // namespace perclock::internal
