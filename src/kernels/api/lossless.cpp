#include "perclock/lossless.hpp"

#include "kernels/lossless/linear.hpp"

struct perclock::internal::PackedAccess {
  static const PackedWeights& of(const perclock::lossless::Packed& packed) {
    return *packed.weights_;
  }

  static perclock::lossless::Packed holding(std::shared_ptr<const PackedWeights> weights) {
    perclock::lossless::Packed packed;
    packed.weights_ = std::move(weights);
    return packed;
  }
};

namespace perclock::lossless {

using internal::PackedAccess;

std::int64_t Packed::rows() const { return weights_->layout().rows; }
std::int64_t Packed::columns() const { return weights_->layout().columns; }
DType Packed::dtype() const { return weights_->layout().type; }
std::size_t Packed::bytes() const { return weights_->layout().bytes(); }
bool Packed::is_compressed() const { return weights_->layout().is_coded; }
std::optional<int> Packed::gpu() const { return weights_->gpu(); }
std::vector<float> Packed::scales() const { return weights_->scales(); }

Packed pack(const Array& weights, Stream stream, const PackOptions& options) {
  return PackedAccess::holding(internal::pack_weights(weights, stream, options));
}

Packed pack_on_host(const Array& weights, const PackOptions& options) {
  return PackedAccess::holding(internal::pack_weights_on_host(weights, options));
}

void unpack(const Packed& weights, const Array& out, Stream stream) {
  PackedAccess::of(weights).unpack(out, stream);
}

void linear(const Array& x, const Packed& weights, const Array& out, Stream stream,
            const LinearOptions& options) {
  internal::launch_linear(x, PackedAccess::of(weights), out, options, stream);
}

Choice choose(const Array& x, const Packed& weights, const Array& out,
              const LinearOptions& options) {
  return internal::choose_linear(x, PackedAccess::of(weights), out, options);
}

std::size_t workspace_bytes(const Array& x, const Packed& weights, const Array& out,
                            const LinearOptions& options) {
  return choose(x, weights, out, options).workspace_bytes;
}

}  // namespace perclock::lossless
