#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "kernels/nvfp4/dispatch.hpp"
#include "kernels/nvfp4/native.hpp"
#include "kernels/nvfp4/sm90_wgmma.hpp"
#include "runtime/cublaslt.hpp"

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

}  // namespace perclock::internal
