#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <variant>
#include <vector>

#include "base/cuda/runtime.hpp"
#include "kernels/fp4/device_caps.hpp"
#include "kernels/fp4/image.hpp"
#include "kernels/fp4/plan.hpp"

namespace perclock::internal {

/// A variant, and its tiling if it is one of our own kernels.
struct KernelChoice {
  Decision decision;
  std::variant<std::monostate, MmaPlan, WgmmaPlan> plan;
};

/// What `nvfp4::Prepared` holds. Any thread may use it.
class PreparedWeights {
 public:
  /// Synchronizes the stream, so that any stream may use the weights afterwards.
  PreparedWeights(std::shared_ptr<const DeviceCaps> caps, const Fp4Matrix& weights,
                  std::vector<TuningTable> tables, Stream stream,
                  const nvfp4::PrepareOptions& options);

  /// A view of memory that the caller keeps alive.
  PreparedWeights(std::shared_ptr<const DeviceCaps> caps, const packed::Image& image,
                  std::vector<TuningTable> tables);

  const DeviceCaps& caps() const { return *caps_; }
  const packed::Image& image() const { return image_; }
  const packed::Layout& layout() const { return image_.layout; }
  bool keeps_native() const { return keeps_native_; }

  /// Throws InputError if the variant that is forced cannot run the problem.
  KernelChoice choose_kernel(const LinearProblem& problem, std::optional<Variant> forced) const;

 private:
  std::shared_ptr<const DeviceCaps> caps_;
  std::vector<TuningTable> tables_;
  bool keeps_native_;
  DeviceMemory memory_;
  packed::Image image_;

  // A cache, since planning takes longer than a launch.
  mutable std::mutex mutex_;
  mutable std::map<std::pair<LinearProblem, std::optional<Variant>>, KernelChoice> choices_;
};

/// Throws unless the weights can be packed on that stream of the current GPU.
void check_preparable(const Fp4Matrix& weights, Stream stream);

// On the current GPU. Both throw InputError or DeviceError.
std::shared_ptr<const PreparedWeights> prepare_weights(const Fp4Matrix& weights, Stream stream,
                                                       const nvfp4::PrepareOptions& options = {});
std::shared_ptr<const PreparedWeights> prepare_weights_from_host(
    const Fp4Matrix& weights, const nvfp4::PrepareOptions& options);

}  // namespace perclock::internal
