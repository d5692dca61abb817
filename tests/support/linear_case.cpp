#include "support/linear_case.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "formats/nvfp4.hpp"
#include "formats/scalar.hpp"

namespace perclock::internal {
namespace {

std::vector<double> values_of(const HostFp4& matrix) {
  std::vector<double> values;
  for (std::int64_t i = 0; i < matrix.rows * matrix.columns; ++i)
    values.push_back(matrix.value(i / matrix.columns, i % matrix.columns));
  return values;
}

}  // namespace

double HostFp4::value(std::int64_t row, std::int64_t column) const {
  constexpr std::array<double, 8> sizes{0, 0.5, 1, 1.5, 2, 3, 4, 6};
  const std::int64_t index = row * columns + column;
  const int code = codes[index / 2] >> (index % 2 * 4) & 15;
  const double element = (code >= 8 ? -1 : 1) * sizes.at(code % 8);
  if (is_mx) return scales[index / 32] == 255 ? NAN : std::ldexp(element, scales[index / 32] - 127);
  return element * e4m3_value(scales[index / 16]) * global_scales[row % global_scales.size()];
}

HostFp4 random_nvfp4(std::int64_t rows, std::int64_t columns,
                     const std::vector<std::uint8_t>& scales, std::mt19937& random) {
  HostFp4 matrix{rows, columns, std::vector<std::uint8_t>(rows * columns / 2),
                 std::vector<std::uint8_t>(rows * columns / 16)};
  std::ranges::generate(matrix.codes, std::ref(random));
  std::ranges::generate(matrix.scales, [&] { return scales[random() % scales.size()]; });
  return matrix;
}

LinearInputs random_inputs(std::int64_t m, std::int64_t n, std::int64_t k, DType x_type,
                           DType y_type, bool is_exact, std::mt19937& random) {
  std::vector<std::uint8_t> scales{0x38, 0x40};  // 1 and 2
  for (int byte = 0; byte < 256 && !is_exact; ++byte) {
    if (byte % 128 != 127) scales.push_back(byte);
  }
  const auto draw = [&](DType type) {
    return is_exact ? static_cast<double>(random() % 9) - 4
                    : rounded(type, std::normal_distribution()(random));
  };
  LinearInputs inputs{random_nvfp4(n, k, scales, random), m, x_type, y_type};
  if (!is_exact) inputs.weights.global_scales = {3e-4F};
  if (x_type == DType::e2m1) {
    inputs.quantized_x = random_nvfp4(m, k, scales, random);
    inputs.quantized_x.global_scales = {is_exact ? 0.5F : 7e-3F};
  } else {
    std::generate_n(std::back_inserter(inputs.x), m * k, [&] { return draw(x_type); });
  }
  std::generate_n(std::back_inserter(inputs.bias), n, [&] { return draw(y_type); });
  return inputs;
}

LinearInputs with_mx_weights(LinearInputs inputs, int least, int most, std::mt19937& random) {
  HostFp4& weights = inputs.weights;
  weights.is_mx = true;
  weights.scales.resize(weights.scales.size() / 2);
  std::ranges::generate(weights.scales, [&] { return least + random() % (most - least + 1); });
  return inputs;
}

nvfp4::Prepared LinearCase::prepare() const {
  if (!is_mx_) return nvfp4::prepare(weights, nullptr, {.native = true});
  return mxfp4::prepare({weights.rows, weights.columns, weights.codes, weights.scales}, nullptr);
}

nvfp4::Quantized LinearCase::upload(const HostFp4& matrix, nvfp4::ScaleLayout layout) {
  if (matrix.is_mx)
    return {matrix.rows, matrix.columns, upload(matrix.codes), upload(matrix.scales)};
  const ScaleGrid grid = nvfp4_grid(matrix.rows, matrix.columns, layout);
  std::vector<std::uint8_t> scales(grid.bytes(), 0x7F);  // nothing may depend on the padding
  for (std::size_t i = 0; i < grid.blocks(); ++i)
    scales[grid.offset(i / grid.columns, i % grid.columns)] = matrix.scales[i];
  return {matrix.rows,
          matrix.columns,
          upload(matrix.codes),
          upload(scales),
          upload(matrix.global_scales),
          layout,
          matrix.global_scales.size() > 1};
}

LinearCase::LinearCase(const LinearInputs& inputs)
    : CheckedProduct(inputs.x_type == DType::e2m1 ? values_of(inputs.quantized_x) : inputs.x,
                     values_of(inputs.weights), inputs.weights.columns, inputs.bias, inputs.y_type),
      is_mx_(inputs.weights.is_mx) {
  weights = upload(inputs.weights, inputs.layout);
  if (inputs.x_type == DType::e2m1) {
    x = upload(inputs.quantized_x, inputs.layout);
  } else {
    x = upload_tokens(inputs.x, inputs.x_type, inputs.x_padding);
  }
  options.bias = bias;
}

}  // namespace perclock::internal
