#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <variant>
#include <vector>

#include "base/cuda/runtime.hpp"
#include "kernels/nvfp4/card.hpp"
#include "kernels/nvfp4/image.hpp"
#include "kernels/nvfp4/plan.hpp"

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

  /// Over memory that the caller keeps alive.
  PreparedWeights(std::shared_ptr<const Card> card, const packed::Image& image,
                  std::vector<TuningTable> tables);

  const Card& card() const { return *card_; }
  const packed::Image& image() const { return image_; }
  const packed::Layout& layout() const { return image_.layout; }
  bool keeps_native() const { return keeps_native_; }

  /// Throws InputError if the variant that is forced cannot run the problem.
  Route route(const LinearProblem& problem, std::optional<Variant> forced) const;

 private:
  std::shared_ptr<const Card> card_;
  std::vector<TuningTable> tables_;
  bool keeps_native_;
  DeviceMemory memory_;
  packed::Image image_;

  // Planning takes longer than a launch.
  mutable std::mutex mutex_;
  mutable std::map<std::pair<LinearProblem, std::optional<Variant>>, Route> routes_;
};

/// Throws unless the weights can be packed on that stream of the current GPU.
void check_preparable(const nvfp4::Quantized& weights, Stream stream);

// On the current GPU. Both throw InputError or DeviceError.
std::shared_ptr<const PreparedWeights> prepare_weights(const nvfp4::Quantized& weights,
                                                       Stream stream,
                                                       const nvfp4::PrepareOptions& options = {});
std::shared_ptr<const PreparedWeights> prepare_weights_from_host(
    const nvfp4::Quantized& weights, const nvfp4::PrepareOptions& options);

}  // namespace perclock::internal
