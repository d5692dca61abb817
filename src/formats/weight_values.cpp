#include "formats/weight_values.hpp"

#include <algorithm>

#include "core/format.hpp"
#include "core/sizes.hpp"
#include "formats/e2m1_codes.hpp"
#include "formats/fp8.hpp"
#include "formats/mx.hpp"
#include "formats/nvfp4.hpp"
#include "formats/scale_faults.hpp"

namespace perclock::internal {
namespace {

// Bytes are E8M0.
std::vector<float> read_values(const StoredTensor& tensor) {
  const std::vector<std::uint8_t> bytes = read_bytes(tensor);
  std::vector<float> values(product(tensor.shape));
  if (values.size() == bytes.size()) {
    std::ranges::transform(bytes, values.begin(), decode_e8m0);
  } else {
    read_floats({bytes.data(), parse_name<DType>("type", tensor.dtype)}, 0, 0, values);
  }
  return values;
}

void refuse_unsound_scales(Weight weight) {
  weight.input_scale = nullptr;  // its values do not depend on that
  if (const std::vector<std::string> faults = scale_faults(weight); !faults.empty())
    throw InputError(formatted("{}: {}", weight.codes->file->string(), joined(faults, "; ")));
}

// As stored: one, or one for each row.
std::vector<float> global_scales_of(const Weight& weight) {
  const std::vector<float> stored = read_values(*weight.global_scale);
  if (stored.size() == 1 || product(weight.shape) == 0) return {stored.empty() ? 1 : stored[0]};
  std::vector<float> by_row;
  for (const float scale : stored)
    by_row.insert(by_row.end(), weight.rows() / stored.size(), scale);
  return by_row;
}

std::vector<float> decode_nvfp4(const Weight& weight) {
  const std::vector<std::uint8_t> codes = read_bytes(*weight.codes);
  const std::vector<std::uint8_t> scales = read_bytes(*weight.scales);
  const std::vector<float> globals = global_scales_of(weight);
  std::vector<float> values(codes.size() * 2);
  for (std::size_t block = 0; block < scales.size(); ++block) {
    const std::size_t first = block * nvfp4_block;
    const float global = globals[first / weight.columns() % globals.size()];
    const float scale = decode_e4m3(scales[block]);
    unpack_e2m1(&codes[first / 2], weight.global_scale_divides ? scale / global : scale * global,
                {&values[first], nvfp4_block});
  }
  return values;
}

// A stack of matrices has blocks in each.
std::vector<float> decode_fp8(const Weight& weight) {
  const std::vector<float> scales = read_values(*weight.scales);
  const Rectangle size{weight.matrix_rows(), weight.columns()};
  const std::size_t elements = size.rows * size.columns;
  const std::size_t blocks =
      divide_up(size.rows, weight.scale_rows) * divide_up(size.columns, weight.scale_columns);
  std::vector<float> values;
  for (std::size_t matrix = 0; values.size() < weight.codes->bytes; ++matrix) {
    const std::span own = std::span(scales).subspan(matrix * blocks % scales.size(), blocks);
    const std::vector<float> more =
        dequantize_fp8({size,
                        {weight.scale_rows, weight.scale_columns},
                        read_bytes(*weight.codes, matrix * elements, elements),
                        {own.begin(), own.end()}});
    values.insert(values.end(), more.begin(), more.end());
  }
  return values;
}

// E4M3 holds the powers of two from 2^-9 to 2^8. The scale of a block of zeros does not matter.
std::optional<Nvfp4Weight> mxfp4_exactly(const Weight& weight) {
  Nvfp4Weight loaded{read_bytes(*weight.codes)};
  const std::vector<std::uint8_t> exponents = read_bytes(*weight.scales);
  const auto is_zero = [&](std::size_t block) {
    return std::ranges::all_of(std::span(loaded.codes).subspan(block * mx_block / 2, mx_block / 2),
                               [](std::uint8_t pair) { return (pair & 0x77U) == 0; });
  };
  int largest = 8;
  for (std::size_t block = 0; block < exponents.size(); ++block) {
    if (!is_zero(block)) largest = std::max<int>(largest, exponents[block]);
  }
  for (std::size_t block = 0; block < exponents.size(); ++block) {
    const int power = is_zero(block) ? 0 : exponents[block] - largest + 8;
    if (power < -9) return std::nullopt;
    loaded.scales.insert(loaded.scales.end(), mx_block / nvfp4_block,
                         encode_e4m3(std::ldexp(1.0F, power)));
  }
  loaded.global_scales = {decode_e8m0(static_cast<std::uint8_t>(largest - 8))};
  return loaded;
}

}  // namespace

std::vector<float> decode_weight(const Weight& weight) {
  refuse_unsound_scales(weight);
  if (weight.format == WeightFormat::nvfp4) return decode_nvfp4(weight);
  if (weight.format == WeightFormat::fp8) return decode_fp8(weight);
  if (weight.scales == nullptr) return read_values(*weight.codes);
  return dequantize_mx({is_fp4(weight.format) ? MxElement::e2m1 : MxElement::e4m3,
                        {1, weight.scales->bytes},
                        read_bytes(*weight.codes),
                        read_bytes(*weight.scales)});
}

Nvfp4Weight load_as_nvfp4(const Weight& weight) {
  refuse_unsound_scales(weight);
  const auto rows = static_cast<std::int64_t>(weight.rows());
  const auto columns = static_cast<std::int64_t>(weight.columns());
  const ScaleGrid grid = nvfp4_grid(rows, columns, ScaleLayout::rows);
  if (weight.format == WeightFormat::nvfp4) {
    Nvfp4Weight loaded{read_bytes(*weight.codes), read_bytes(*weight.scales),
                       global_scales_of(weight)};
    for (float& scale : loaded.global_scales)
      scale = weight.global_scale_divides ? 1 / scale : scale;
    return loaded;
  }
  if (weight.format == WeightFormat::mxfp4) {
    if (std::optional<Nvfp4Weight> exact = mxfp4_exactly(weight)) return *std::move(exact);
  }
  Nvfp4Weight loaded{std::vector<std::uint8_t>(grid.blocks() * nvfp4_block / 2),
                     std::vector<std::uint8_t>(grid.bytes()),
                     {1}};
  quantize_nvfp4(
      {decode_weight(weight).data(), DType::f32, rows, columns, columns},
      {rows, columns, loaded.codes.data(), loaded.scales.data(), loaded.global_scales.data()}, {});
  return loaded;
}

}  // namespace perclock::internal
