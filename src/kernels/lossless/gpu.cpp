#include "kernels/lossless/gpu.hpp"

#include <array>
#include <memory>

#include "base/cuda/context.hpp"
#include "base/cuda/rehearsal.hpp"
#include "base/cuda/runtime.hpp"
#include "kernels/gemm/arguments.hpp"
#include "kernels/gemm/cublaslt_gemm.hpp"
#include "kernels/lossless/wgmma.hpp"

namespace perclock::internal::lossless {

std::optional<WgmmaPlan> Gpu::plan(const WgmmaProblem& problem) const {
  if (!wgmma_) return std::nullopt;
  constexpr std::size_t most_plans = 1 << 14U;
  const std::scoped_lock lock(mutex_);
  if (const auto found = plans_.find(problem); found != plans_.end()) return found->second;
  if (plans_.size() == most_plans) plans_.clear();
  return plans_[problem] = plan_wgmma(problem, *wgmma_);
}

const Gpu& current_gpu_for(Kind kind) {
  require_gpu("lossless.linear");
  const auto& of_kinds = once_per_context([] {
    require_sm80("lossless.linear");
    try {
      shared_cublas_handle();
    } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch): a call that needs it says so
    }
    const GpuLimits limits = limits_of(current_device());
    const auto of = [&](Kind weights) {
      if (limits.compute_capability / 10 != 9) return std::make_unique<Gpu>(limits.sms);
      return std::make_unique<Gpu>(limits.sms, load_wgmma_kernels(wgmma_format(weights)));
    };
    return std::array{of(Kind::bf16), of(Kind::fp8), of(Kind::fp8_block)};
  });
  return *of_kinds.at(static_cast<std::size_t>(kind));
}

}  // namespace perclock::internal::lossless
