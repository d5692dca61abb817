#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "formats/lossless/layout.hpp"
#include "kernels/gemm/sm90_plan.hpp"

namespace perclock::internal::lossless {

/// What `linear` needs to know of a GPU, for weights of one kind. Any thread may use it.
class Gpu {
 public:
  explicit Gpu(int sms = 0, std::optional<WgmmaOccupancy> wgmma = {})
      : sms_(sms), wgmma_(std::move(wgmma)) {}

  int sms() const { return sms_; }
  const std::optional<WgmmaOccupancy>& wgmma() const { return wgmma_; }

  /// It remembers plans, since planning takes longer than a launch. Empty without wgmma.
  std::optional<WgmmaPlan> plan(const WgmmaProblem& problem) const;

 private:
  int sms_;
  std::optional<WgmmaOccupancy> wgmma_;
  mutable std::mutex mutex_;
  mutable std::map<WgmmaProblem, WgmmaPlan> plans_;
};

/// Its first call initialises the GPU for `linear`, whose own may then be under stream capture.
const Gpu& current_gpu_for(Kind kind);

}  // namespace perclock::internal::lossless
