#include "support/linear_case.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/format.hpp"
#include "formats/nvfp4.hpp"
#include "formats/scalar.hpp"
#include "runtime/cuda_error.hpp"

namespace perclock::internal {
namespace {

constexpr std::size_t guard_elements = 64;

double scale_of(std::uint8_t byte) {
  const int exponent = byte >> 3U & 15;
  const int mantissa = byte & 7;
  const double size =
      exponent == 0 ? std::ldexp(mantissa, -9) : std::ldexp(8 + mantissa, exponent - 10);
  if ((byte & 0x7F) == 0x7F) return NAN;
  return byte >= 0x80 ? -size : size;
}

double rounded(DType type, double value) { return decode(type, encode(type, value)); }

std::vector<double> values_of(const HostNvfp4& matrix) {
  std::vector<double> values;
  for (std::int64_t i = 0; i < matrix.rows * matrix.columns; ++i)
    values.push_back(matrix.value(i / matrix.columns, i % matrix.columns));
  return values;
}

}  // namespace

double HostNvfp4::value(std::int64_t row, std::int64_t column) const {
  constexpr std::array<double, 8> sizes{0, 0.5, 1, 1.5, 2, 3, 4, 6};
  const std::int64_t index = row * columns + column;
  const int code = codes[index / 2] >> (index % 2 * 4) & 15;
  return (code >= 8 ? -1 : 1) * sizes.at(code % 8) * scale_of(scales[index / 16]) *
         global_scales[row % global_scales.size()];
}

HostNvfp4 random_nvfp4(std::int64_t rows, std::int64_t columns,
                       const std::vector<std::uint8_t>& scales, std::mt19937& random) {
  HostNvfp4 matrix{rows, columns, std::vector<std::uint8_t>(rows * columns / 2),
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

template <class T>
T* LinearCase::upload(const std::vector<T>& values) {
  return static_cast<T*>(
      memory_.emplace_back(copy_to_device(values.data(), values.size() * sizeof(T))).get());
}

nvfp4::Quantized LinearCase::upload(const HostNvfp4& matrix, nvfp4::ScaleLayout layout) {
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

LinearCase::LinearCase(const LinearInputs& inputs) {
  const std::int64_t m = inputs.m;
  const std::int64_t n = inputs.weights.rows;
  const std::int64_t k = inputs.weights.columns;
  weights = upload(inputs.weights, inputs.layout);
  y = {upload(std::vector<std::uint16_t>(m * n + guard_elements)), inputs.y_type, {m, n}};
  if (inputs.x_type == DType::e2m1) {
    x = upload(inputs.quantized_x, inputs.layout);
  } else {
    const std::int64_t stride = k + inputs.x_padding;
    std::vector<std::uint16_t> stored(m * stride, 0xFFFF);
    for (std::int64_t i = 0; i < m * k; ++i)
      stored[i / k * stride + i % k] = encode(inputs.x_type, inputs.x[i]);
    x = Array{upload(stored), inputs.x_type, {m, k}, {stride, 1}};
  }
  std::vector<std::uint16_t> bias;
  for (const double value : inputs.bias) bias.push_back(encode(inputs.y_type, value));
  if (!bias.empty()) options.bias = Array{upload(bias), inputs.y_type, {n}};

  const std::vector<double> a =
      inputs.x_type == DType::e2m1 ? values_of(inputs.quantized_x) : inputs.x;
  const std::vector<double> b = values_of(inputs.weights);
  for (std::int64_t i = 0; i < m * n; ++i) {
    double sum = bias.empty() ? 0 : inputs.bias[i % n];
    double magnitude = std::abs(sum);
    for (std::int64_t j = 0; j < k; ++j) {
      const double term = a[i / n * k + j] * b[i % n * k + j];
      sum += term;
      magnitude += std::abs(term);
    }
    exact_.push_back(sum);
    magnitude_.push_back(magnitude);
  }
  poison();
}

void LinearCase::poison() const {
  check_cuda(cudaMemset(y.data, 0xFF, 2 * (exact_.size() + guard_elements)), "poisoning");
  check_cuda(cudaDeviceSynchronize(), "poisoning");
}

std::vector<std::uint16_t> LinearCase::bits() const {
  std::vector<std::uint16_t> found(exact_.size() + guard_elements);
  check_cuda(cudaDeviceSynchronize(), "running a product");
  check_cuda(cudaMemcpy(found.data(), y.data, 2 * found.size(), cudaMemcpyDefault), "reading");
  return found;
}

std::string LinearCase::first_wrong(bool bound) const {
  const std::vector<std::uint16_t> found = bits();
  if (std::cmp_not_equal(std::count(found.end() - guard_elements, found.end(), 0xFFFF),
                         guard_elements))
    return "it wrote past the end";
  const bool is_f16 = y.dtype == DType::f16;
  for (std::size_t i = 0; i < exact_.size(); ++i) {
    const double value = decode(y.dtype, found[i]);
    const double allowed = (is_f16 ? 0x1p-11 : 0x1p-8) * std::abs(exact_[i]) +
                           (is_f16 ? 0x1p-25 : 0) +
                           static_cast<double>(weights.columns + 8) * 0x1p-23 * magnitude_[i];
    const bool is_right =
        value == rounded(y.dtype, exact_[i]) || (std::isnan(value) && std::isnan(exact_[i])) ||
        (bound && std::isfinite(exact_[i]) && std::abs(value - exact_[i]) <= allowed);
    if (!is_right)
      return formatted("y[{}][{}] is {}, and should be {}", i / y.shape[1], i % y.shape[1], value,
                       exact_[i]);
  }
  return "";
}

}  // namespace perclock::internal
