#include "formats/scale_faults.hpp"

#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "formats/matrix.hpp"
#include "formats/minifloat.hpp"
#include "formats/scalar.hpp"

namespace perclock::internal {
namespace {

struct Counts {
  std::uint64_t not_finite = 0;
  std::uint64_t negative = 0;
  std::uint64_t zero = 0;
};

void count_bytes(std::span<const std::uint8_t> bytes, bool is_e4m3, Counts& counts) {
  if (!is_e4m3) {
    counts.not_finite += std::ranges::count(bytes, e8m0_nan);
    return;
  }
  if (std::ranges::max(bytes) < e4m3_nan) return;  // as nearly all are, and quick to see
  for (const std::uint8_t byte : bytes) {
    const bool is_nan = (byte & e4m3_nan) == e4m3_nan;
    counts.not_finite += is_nan ? 1 : 0;
    counts.negative += !is_nan && byte > 0x80 ? 1 : 0;
  }
}

void count_floats(std::span<const std::uint8_t> bytes, DType dtype, Counts& counts) {
  std::vector<float> values(bytes.size() / bytes_of(dtype));
  read_floats({bytes.data(), dtype}, 0, 0, values);
  for (const float value : values) {
    counts.not_finite += std::isfinite(value) ? 0 : 1;
    counts.negative += std::isfinite(value) && value < 0 ? 1 : 0;
    counts.zero += value == 0 ? 1 : 0;
  }
}

}  // namespace

std::vector<std::string> scale_faults(const Weight& weight) {
  constexpr std::uint64_t piece_bytes = std::uint64_t{1} << 18U;
  std::vector<std::string> faults;
  for (const StoredTensor* const tensor :
       {weight.scales, weight.global_scale, weight.pre_quant_scale, weight.input_scale}) {
    if (tensor == nullptr) continue;
    const std::uint64_t scales = product(tensor->shape);
    Counts counts;
    for (std::uint64_t first = 0; first < tensor->bytes; first += piece_bytes) {
      const std::vector<std::uint8_t> bytes = read_bytes(*tensor, first, piece_bytes);
      if (scales == tensor->bytes) {
        count_bytes(bytes, weight.format == WeightFormat::nvfp4, counts);
      } else {
        count_floats(bytes, parse_name<DType>("type", tensor->dtype), counts);
      }
    }
    if (tensor == weight.scales) counts.zero = 0;  // some libraries give that to a block of zeros
    if (tensor == weight.pre_quant_scale) counts = {.not_finite = counts.not_finite};
    for (const auto& [count, what] : {std::pair{counts.not_finite, "NaN or infinite"},
                                      {counts.negative, "negative"},
                                      {counts.zero, "zero"}}) {
      if (count == 0) continue;
      faults.push_back(scales == 1 ? formatted("the scale {} is {}", in_quotes(tensor->name), what)
                                   : formatted("{} has {} scales: {} of {}",
                                               in_quotes(tensor->name), what, count, scales));
    }
  }
  return faults;
}

}  // namespace perclock::internal
