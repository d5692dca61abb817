#pragma once

// The output of a `linear` on the GPU, with a reference in FP64 that shares no code with the
// kernels.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/cuda/runtime.hpp"
#include "perclock/types.hpp"

namespace perclock::internal {

double e4m3_value(std::uint8_t byte);
double rounded(DType type, double value);

class CheckedProduct {
 public:
  /// Both matrices have rows of `k`, and `biases` may be empty. The bound allows `underflow` more.
  CheckedProduct(const std::vector<double>& x, const std::vector<double>& weights, std::int64_t k,
                 const std::vector<double>& biases, DType y_type, double underflow = 0);

  Array y;
  std::optional<Array> bias;

  /// With `padding` NaNs after each row.
  Array upload_tokens(const std::vector<double>& values, DType type, std::int64_t padding);

  template <class T>
  T* upload(const std::vector<T>& values) {
    return static_cast<T*>(
        memory_.emplace_back(copy_to_device(values.data(), values.size() * sizeof(T))).get());
  }

  /// Fills the output, and the bytes after it, with NaNs.
  void poison() const;
  std::vector<std::uint16_t> bits() const;

  /// The first output that is not the exact value, rounded; or, with `bound`, that is outside the
  /// bound in docs/reference/kernels.md. Empty if there is none.
  std::string first_wrong(bool bound) const;

 private:
  std::int64_t k_;
  double underflow_;
  std::vector<DeviceMemory> memory_;
  std::vector<double> exact_;
  std::vector<double> magnitude_;  // the sum of the terms' sizes
};

}  // namespace perclock::internal
