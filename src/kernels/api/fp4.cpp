#include "formats/mxfp4.hpp"
#include "formats/nvfp4.hpp"
#include "kernels/fp4/linear.hpp"
#include "kernels/mxfp4/quantize.hpp"
#include "kernels/nvfp4/quantize.hpp"

struct perclock::internal::PreparedAccess {
  static const PreparedWeights& of(const nvfp4::Prepared& prepared) { return *prepared.weights_; }

  static nvfp4::Prepared holding(std::shared_ptr<const PreparedWeights> weights) {
    nvfp4::Prepared prepared;
    prepared.weights_ = std::move(weights);
    return prepared;
  }
};

namespace perclock::nvfp4 {

using internal::PreparedAccess;

std::size_t code_bytes(std::int64_t rows, std::int64_t columns) {
  return internal::nvfp4_grid(rows, columns, ScaleLayout::rows).blocks() *
         (internal::nvfp4_block / 2);
}

std::size_t scale_bytes(std::int64_t rows, std::int64_t columns, ScaleLayout layout) {
  return internal::nvfp4_grid(rows, columns, layout).bytes();
}

void quantize(const Array& input, const Quantized& out, Stream stream,
              const GlobalScale& global_scale, BlockScales block_scales) {
  internal::launch_nvfp4_quantize(internal::matrix_of(input), out, global_scale, stream,
                                  block_scales);
}

void dequantize(const Quantized& input, float* out, Stream stream) {
  internal::launch_nvfp4_dequantize(input, out, stream);
}

void quantize_on_host(const Array& input, const Quantized& out, const GlobalScale& global_scale,
                      BlockScales block_scales) {
  internal::quantize_nvfp4(internal::matrix_of(input), out, global_scale, block_scales);
}

void dequantize_on_host(const Quantized& input, float* out) {
  internal::dequantize_nvfp4(input, out);
}

std::int64_t Prepared::rows() const { return weights_->layout().rows; }
std::int64_t Prepared::columns() const { return weights_->layout().columns; }
std::size_t Prepared::bytes() const { return weights_->layout().bytes(); }
int Prepared::gpu() const { return weights_->caps().device; }

Prepared prepare(const Quantized& weights, Stream stream, const PrepareOptions& options) {
  return PreparedAccess::holding(internal::prepare_weights(weights, stream, options));
}

void linear(const Activations& x, const Prepared& weights, const Array& out, Stream stream,
            const LinearOptions& options) {
  internal::launch_linear(x, PreparedAccess::of(weights), out, options, stream);
}

Choice choose(const Activations& x, const Prepared& weights, const Array& out,
              const LinearOptions& options) {
  return internal::choose_linear(x, PreparedAccess::of(weights), out, options);
}

}  // namespace perclock::nvfp4

namespace perclock::mxfp4 {

std::size_t code_bytes(std::int64_t rows, std::int64_t columns) {
  return scale_bytes(rows, columns) * (internal::mx_block / 2);
}

std::size_t scale_bytes(std::int64_t rows, std::int64_t columns) {
  return internal::mxfp4_grid(rows, columns).blocks();
}

void quantize(const Array& input, const Quantized& out, Stream stream, BlockScales block_scales) {
  internal::launch_mxfp4_quantize(internal::matrix_of(input), out, stream, block_scales);
}

void dequantize(const Quantized& input, float* out, Stream stream) {
  internal::launch_mxfp4_dequantize(input, out, stream);
}

void quantize_on_host(const Array& input, const Quantized& out, BlockScales block_scales) {
  internal::quantize_mxfp4(internal::matrix_of(input), out, block_scales);
}

void dequantize_on_host(const Quantized& input, float* out) {
  internal::dequantize_mxfp4(input, out);
}

Prepared prepare(const Quantized& weights, Stream stream) {
  return internal::PreparedAccess::holding(internal::prepare_weights(weights, stream));
}

}  // namespace perclock::mxfp4
