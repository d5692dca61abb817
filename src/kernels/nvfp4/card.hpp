#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/cuda/cublaslt.hpp"
#include "kernels/nvfp4/dispatch.hpp"
#include "kernels/nvfp4/native.hpp"
#include "kernels/nvfp4/sm90_wgmma.hpp"

namespace perclock::internal {

/// What one GPU offers the variants. All weights on it share one, which does not change.
struct Card {
  int device = 0;
  std::string arch;
  int sms = 0;
  WgmmaCapacity wgmma;
  std::shared_ptr<cublasLtContext> library;
  std::map<Variant, NativeLaunch> natives;
  Absences absences;         ///< of all the variants that it lacks
  std::set<Variant> failed;  ///< those of them that failed their self-check
};

/// Of the current GPU. Its natives have not yet been checked.
Card survey_card();

// We have no card that runs the native variants, so each must prove itself on the user's.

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
