#include "support/checked_product.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "formats/scalar.hpp"

namespace perclock::internal {

constexpr std::size_t guard_elements = 64;

double e4m3_value(std::uint8_t byte) {
  const int exponent = byte >> 3U & 15;
  const int mantissa = byte & 7;
  const double size =
      exponent == 0 ? std::ldexp(mantissa, -9) : std::ldexp(8 + mantissa, exponent - 10);
  if ((byte & 0x7F) == 0x7F) return NAN;
  return byte >= 0x80 ? -size : size;
}

double rounded(DType type, double value) { return decode(type, encode(type, value)); }

CheckedProduct::CheckedProduct(const std::vector<double>& x, const std::vector<double>& weights,
                               std::int64_t k, const std::vector<double>& biases, DType y_type,
                               double underflow)
    : k_(k), underflow_(underflow) {
  const std::int64_t m = std::ssize(x) / k;
  const std::int64_t n = std::ssize(weights) / k;
  y = {upload(std::vector<std::uint16_t>(m * n + guard_elements)), y_type, {m, n}};
  std::vector<std::uint16_t> stored;
  for (const double value : biases) stored.push_back(encode(y_type, value));
  if (!stored.empty()) bias = Array{upload(stored), y_type, {n}};

  for (std::int64_t i = 0; i < m * n; ++i) {
    double sum = biases.empty() ? 0 : biases[i % n];
    double magnitude = std::abs(sum);
    for (std::int64_t j = 0; j < k; ++j) {
      const double term = x[i / n * k + j] * weights[i % n * k + j];
      sum += term;
      magnitude += std::abs(term);
    }
    exact_.push_back(sum);
    magnitude_.push_back(magnitude);
  }
  poison();
}

Array CheckedProduct::upload_tokens(const std::vector<double>& values, DType type,
                                    std::int64_t padding) {
  const std::int64_t m = y.shape[0];
  const std::int64_t stride = k_ + padding;
  std::vector<std::uint16_t> stored(m * stride, 0xFFFF);
  for (std::int64_t i = 0; i < m * k_; ++i)
    stored[i / k_ * stride + i % k_] = encode(type, values[i]);
  return {upload(stored), type, {m, k_}, {stride, 1}};
}

void CheckedProduct::poison() const {
  check_cuda(cudaMemset(y.data, 0xFF, 2 * (exact_.size() + guard_elements)), "poisoning");
  check_cuda(cudaDeviceSynchronize(), "poisoning");
}

std::vector<std::uint16_t> CheckedProduct::bits() const {
  std::vector<std::uint16_t> found(exact_.size() + guard_elements);
  check_cuda(cudaDeviceSynchronize(), "running a product");
  check_cuda(cudaMemcpy(found.data(), y.data, 2 * found.size(), cudaMemcpyDefault), "reading");
  return found;
}

std::string CheckedProduct::first_wrong(bool bound) const {
  const std::vector<std::uint16_t> found = bits();
  if (std::cmp_not_equal(std::count(found.end() - guard_elements, found.end(), 0xFFFF),
                         guard_elements))
    return "it wrote past the end";
  const bool is_f16 = y.dtype == DType::f16;
  for (std::size_t i = 0; i < exact_.size(); ++i) {
    const double value = decode(y.dtype, found[i]);
    const double allowed = (is_f16 ? 0x1p-11 : 0x1p-8) * std::abs(exact_[i]) +
                           (is_f16 ? 0x1p-25 : 0) +
                           static_cast<double>(k_ + 8) * 0x1p-23 * magnitude_[i] + underflow_;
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
