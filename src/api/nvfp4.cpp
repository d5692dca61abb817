#include "perclock/nvfp4.hpp"

#include "formats/nvfp4.hpp"
#include "kernels/nvfp4/quantize.hpp"

namespace perclock::nvfp4 {

std::size_t code_bytes(std::int64_t rows, std::int64_t columns) {
  return internal::nvfp4_grid(rows, columns, ScaleLayout::rows).blocks() *
         (internal::nvfp4_block / 2);
}

std::size_t scale_bytes(std::int64_t rows, std::int64_t columns, ScaleLayout layout) {
  return internal::nvfp4_grid(rows, columns, layout).bytes();
}

void quantize(const Array& input, const Quantized& out, Stream stream,
              const GlobalScale& global_scale) {
  internal::launch_nvfp4_quantize(internal::matrix_of(input), out, global_scale, stream);
}

void dequantize(const Quantized& input, float* out, Stream stream) {
  internal::launch_nvfp4_dequantize(input, out, stream);
}

void quantize_on_host(const Array& input, const Quantized& out, const GlobalScale& global_scale) {
  internal::quantize_nvfp4(internal::matrix_of(input), out, global_scale);
}

void dequantize_on_host(const Quantized& input, float* out) {
  internal::dequantize_nvfp4(input, out);
}

}  // namespace perclock::nvfp4
