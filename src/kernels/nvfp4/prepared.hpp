#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <variant>
#include <vector>

#include "kernels/nvfp4/card.hpp"
#include "kernels/nvfp4/plan.hpp"
#include "runtime/cuda_handles.hpp"

namespace perclock::internal {

/// A variant, with how it cuts the problem up if it is one of our own kernels.
struct Route {
  Decision decision;
  std::variant<std::monostate, MmaPlan, WgmmaPlan> plan;
};

/// What `nvfp4::Prepared` holds. Any thread may use it.
class PreparedWeights {
 public:
  /// Waits for the stream, so that any other may use the weights afterwards.
  PreparedWeights(std::shared_ptr<const Card> card, const nvfp4::Quantized& weights,
                  std::vector<TuningTable> tables, Stream stream,
                  const nvfp4::PrepareOptions& options);

  const Card& card() const { return *card_; }
  const packed::Weights& packed() const { return packed_; }
  std::size_t bytes() const { return bytes_; }

  const float* column_scales() const { return column_scales_; }

  /// If all columns have the same.
  std::optional<float> global_scale() const { return global_scale_; }

  /// A second copy, which exists only if a native variant can run these weights.
  const nvfp4::Quantized& native() const { return native_; }
  bool keeps_native() const { return keeps_native_; }

  /// Throws InputError if the variant that is forced cannot run the problem.
  Route route(const LinearProblem& problem, std::optional<Variant> forced) const;

 private:
  void keep_native_copy(const nvfp4::Quantized& weights, Stream stream);

  std::shared_ptr<const Card> card_;
  std::vector<TuningTable> tables_;
  bool keeps_native_;
  packed::Weights packed_;
  std::size_t bytes_;
  DeviceMemory memory_;
  float* column_scales_;
  std::optional<float> global_scale_;
  DeviceMemory native_memory_;
  nvfp4::Quantized native_;

  // Planning takes longer than a launch.
  mutable std::mutex mutex_;
  mutable std::map<std::pair<LinearProblem, std::optional<Variant>>, Route> routes_;
};

// On the current GPU. Both throw InputError or DeviceError.
std::shared_ptr<const PreparedWeights> prepare_weights(const nvfp4::Quantized& weights,
                                                       Stream stream,
                                                       const nvfp4::PrepareOptions& options = {});
std::shared_ptr<const PreparedWeights> prepare_weights_from_host(
    const nvfp4::Quantized& weights, const nvfp4::PrepareOptions& options);

}  // namespace perclock::internal
