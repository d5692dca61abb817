#pragma once

// A product for the FP4 GEMM.

#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "perclock/mxfp4.hpp"
#include "support/checked_product.hpp"

namespace perclock::internal {

struct HostFp4 {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::vector<std::uint8_t> codes;
  std::vector<std::uint8_t> scales;  ///< row-major
  std::vector<float> global_scales = {1};
  bool is_mx = false;  ///< then the scales are E8M0, for blocks of 32

  double value(std::int64_t row, std::int64_t column) const;
};

/// Any codes, under scales drawn from these bytes.
HostFp4 random_nvfp4(std::int64_t rows, std::int64_t columns,
                     const std::vector<std::uint8_t>& scales, std::mt19937& random);

struct LinearInputs {
  HostFp4 weights;
  std::int64_t m = 0;
  DType x_type = DType::bf16;
  DType y_type = DType::bf16;
  std::vector<double> x;       ///< rounded to x_type; unused for e2m1
  HostFp4 quantized_x;         ///< for e2m1
  std::vector<double> bias;    ///< may be empty
  std::int64_t x_padding = 0;  ///< NaNs after each row of x
  nvfp4::ScaleLayout layout = nvfp4::ScaleLayout::rows;
};

/// With `is_exact`, FP32 holds every partial sum. Otherwise scales span their range, with both
/// signs.
LinearInputs random_inputs(std::int64_t m, std::int64_t n, std::int64_t k, DType x_type,
                           DType y_type, bool is_exact, std::mt19937& random);

/// Makes its weights MXFP4, under scales from `least` to `most`.
LinearInputs with_mx_weights(LinearInputs inputs, int least, int most, std::mt19937& random);

/// The inputs on the GPU.
class LinearCase : public CheckedProduct {
 public:
  explicit LinearCase(const LinearInputs& inputs);

  nvfp4::Prepared prepare() const;

  nvfp4::Quantized weights;
  nvfp4::Activations x;
  nvfp4::LinearOptions options;

 private:
  bool is_mx_;
  using CheckedProduct::upload;
  nvfp4::Quantized upload(const HostFp4& matrix, nvfp4::ScaleLayout layout);
};

}  // namespace perclock::internal
