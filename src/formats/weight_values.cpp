#include "formats/weight_values.hpp"

#include <algorithm>
#include <array>

#include "base/format.hpp"
#include "base/units.hpp"
#include "formats/e2m1_codes.hpp"
#include "formats/mxfp4.hpp"
#include "formats/nvfp4.hpp"
#include "formats/scalar.hpp"
#include "formats/scale_faults.hpp"
#include "formats/weight_layout.hpp"

namespace perclock::internal {
namespace {

InputError weight_refusal(const Weight& weight, const std::string& cause) {
  return InputError{printable(
      formatted("{}: weight {}: {}", weight.codes->file->string(), in_quotes(weight.name), cause))};
}

void require_valid_scales(Weight weight) {
  weight.input_scale = nullptr;  // its values do not depend on that
  if (const std::vector<std::string> faults = scale_faults(weight); !faults.empty())
    throw weight_refusal(weight, joined(faults, "; "));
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

// Row-major, with any global scale in them.
std::vector<float> multipliers_of(const Weight& weight) {
  if (!weight.scale_grid) return read_values(*weight.scales);
  const std::vector<std::uint8_t> bytes = read_block_scales(weight);
  std::vector<float> scales(bytes.size());
  if (weight.format != WeightFormat::nvfp4) {
    std::ranges::transform(bytes, scales.begin(), decode_e8m0);
    return scales;
  }
  const std::vector<float> globals = global_scales_of(weight);
  for (std::size_t i = 0; i < scales.size(); ++i) {
    const float global = globals[i * weight.scale_columns / weight.columns() % globals.size()];
    const float scale = decode_e4m3(bytes[i]);
    scales[i] = weight.global_scale_divides ? scale / global : scale * global;
  }
  return scales;
}

// Without its pre_quant_scale.
std::vector<float> stored_values(const Weight& weight) {
  if (product(weight.shape) == 0) return {};
  if (is_float(*weight.codes)) return read_values(*weight.codes);
  const std::vector<std::uint8_t> codes = read_codes(weight);
  std::vector<float> values(product(weight.shape));
  if (weight.element == DType::e2m1) {
    unpack_e2m1(codes.data(), 1, values);
  } else {
    std::array<float, 256> table{};
    for (std::size_t code = 0; code < table.size(); ++code)
      table[code] = static_cast<float>(decode(weight.element, code));
    std::ranges::transform(codes, values.begin(), [&](std::uint8_t code) { return table[code]; });
  }
  if (weight.scales == nullptr) return values;

  // A stack of matrices has blocks in each, or one scale for all.
  const std::vector<float> scales = multipliers_of(weight);
  const std::uint64_t columns = weight.columns();
  const std::uint64_t blocks_down = divide_up(weight.matrix_rows(), weight.scale_rows);
  const std::uint64_t blocks_across = divide_up(columns, weight.scale_columns);
  for (std::uint64_t row = 0; row < weight.rows(); ++row) {
    const std::uint64_t block_row =
        row / weight.matrix_rows() * blocks_down + row % weight.matrix_rows() / weight.scale_rows;
    const float* scale = &scales[block_row * blocks_across % scales.size()];
    for (std::uint64_t first = 0; first < columns; first += weight.scale_columns, ++scale) {
      const std::uint64_t count = std::min(weight.scale_columns, columns - first);
      for (float& value : std::span(values).subspan(row * columns + first, count)) value *= *scale;
    }
  }
  return values;
}

// A longer block is several of 16 with the same scale.
Nvfp4Weight nvfp4_as_stored(const Weight& weight) {
  Nvfp4Weight loaded{read_codes(weight), read_block_scales(weight), global_scales_of(weight)};
  if (const std::uint64_t copies = weight.scale_columns / nvfp4_block; copies > 1) {
    for (const std::uint8_t scale : std::exchange(loaded.scales, {}))
      loaded.scales.insert(loaded.scales.end(), copies, scale);
  }
  for (float& scale : loaded.global_scales) {
    scale = weight.global_scale_divides ? 1 / scale : scale;
    if (!is_valid_scale(scale))
      throw weight_refusal(weight, "the reciprocal of its global scale is beyond FP32's range");
  }
  return loaded;
}

// Gives each run of blocks a global scale. E4M3 holds the powers of two from 2^-9 to 2^8, and the
// scale of a block of zeros does not matter. False if a run's scales lie further apart.
bool rescale_mxfp4(Nvfp4Weight& loaded, std::span<const std::uint8_t> exponents, std::size_t run) {
  const auto is_zero = [&](std::size_t block) {
    return std::ranges::all_of(std::span(loaded.codes).subspan(block * mx_block / 2, mx_block / 2),
                               [](std::uint8_t pair) { return (pair & 0x77U) == 0; });
  };
  loaded.scales.clear();
  loaded.global_scales.clear();
  for (std::size_t first = 0; first < exponents.size(); first += run) {
    int largest = 8;
    for (std::size_t block = first; block < first + run; ++block) {
      if (!is_zero(block)) largest = std::max<int>(largest, exponents[block]);
    }
    for (std::size_t block = first; block < first + run; ++block) {
      const int power = is_zero(block) ? 0 : exponents[block] - largest + 8;
      if (power < -9) return false;
      loaded.scales.insert(loaded.scales.end(), mx_block / nvfp4_block,
                           encode_e4m3(std::ldexp(1.0F, power)));
    }
    loaded.global_scales.push_back(decode_e8m0(static_cast<std::uint8_t>(largest - 8)));
  }
  return true;
}

Known<Nvfp4Weight> exactly_as_nvfp4(const Weight& weight) {
  const std::uint64_t blocks = product(weight.shape) / nvfp4_block;
  if (blocks == 0) return Nvfp4Weight{.global_scales = {1}};
  if (weight.format == WeightFormat::nvfp4) return nvfp4_as_stored(weight);
  if (weight.format == WeightFormat::fp4)
    return Nvfp4Weight{read_codes(weight), std::vector(blocks, encode_e4m3(1)), {1}};
  if (weight.format != WeightFormat::mxfp4) {
    return Unknown{formatted("its checkpoint keeps it in {}, which NVFP4 cannot hold exactly",
                             name_of(weight.format))};
  }
  Nvfp4Weight loaded{read_codes(weight)};
  const std::vector<std::uint8_t> exponents = read_block_scales(weight);
  if (rescale_mxfp4(loaded, exponents, exponents.size()) ||
      rescale_mxfp4(loaded, exponents, weight.columns() / mx_block))
    return loaded;
  return Unknown{
      "the MXFP4 scales of one of its rows span a range of over 2^17, which NVFP4 cannot "
      "hold exactly, though mxfp4.load can"};
}

Nvfp4Weight quantized_to_nvfp4(const Weight& weight, const ScaleGrid& grid) {
  const auto rows = static_cast<std::int64_t>(weight.rows());
  const auto columns = static_cast<std::int64_t>(weight.columns());
  Nvfp4Weight loaded{std::vector<std::uint8_t>(grid.blocks() * nvfp4_block / 2),
                     std::vector<std::uint8_t>(grid.bytes()),
                     {1}};
  quantize_nvfp4(
      {stored_values(weight).data(), DType::f32, rows, columns, columns},
      {rows, columns, loaded.codes.data(), loaded.scales.data(), loaded.global_scales.data()}, {});
  return loaded;
}

}  // namespace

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

bool holds_nvfp4(const Checkpoint& checkpoint) {
  const auto is_global_scale = [](const std::string& name) {
    return name.ends_with("_scale_2") || name.ends_with("weight_global_scale");
  };
  return std::ranges::any_of(checkpoint.tensors(), is_global_scale, &StoredTensor::name) ||
         std::ranges::any_of(checkpoint.in_other_shards(""), is_global_scale);
}

std::vector<float> decode_weight(const Weight& weight) {
  require_valid_scales(weight);
  std::vector<float> values = stored_values(weight);
  if (weight.pre_quant_scale != nullptr) {
    const std::vector<float> by_column = read_values(*weight.pre_quant_scale);
    for (std::size_t i = 0; i < values.size(); ++i) values[i] *= by_column[i % by_column.size()];
  }
  return values;
}

Nvfp4Weight load_as_nvfp4(const Checkpoint& checkpoint, const Weight& weight,
                          std::optional<bool> quantize) {
  ScaleGrid grid;
  try {
    grid = nvfp4_grid(static_cast<std::int64_t>(weight.rows()),
                      static_cast<std::int64_t>(weight.columns()), ScaleLayout::rows);
  } catch (const InputError& error) {
    throw weight_refusal(weight, error.what());
  }
  require_valid_scales(weight);
  const Known<Nvfp4Weight> exact = exactly_as_nvfp4(weight);
  if (!exact && !quantize.value_or(weight.element != DType::e2m1 && !holds_nvfp4(checkpoint)))
    throw weight_refusal(weight, exact.reason() + "; pass quantize=True to round it");
  Nvfp4Weight loaded = exact ? *exact : quantized_to_nvfp4(weight, grid);
  if (weight.pre_quant_scale != nullptr)
    loaded.pre_quant_scale = read_values(*weight.pre_quant_scale);
  return loaded;
}

Mxfp4Weight load_as_mxfp4(const Checkpoint& checkpoint, const Weight& weight,
                          std::optional<bool> quantize) {
  const auto rows = static_cast<std::int64_t>(weight.rows());
  const auto columns = static_cast<std::int64_t>(weight.columns());
  std::size_t blocks = 0;
  try {
    blocks = mxfp4_grid(rows, columns).blocks();
  } catch (const InputError& error) {
    throw weight_refusal(weight, error.what());
  }
  require_valid_scales(weight);
  if (blocks == 0) return {};
  const bool is_smoothed = weight.pre_quant_scale != nullptr;
  if (weight.format == WeightFormat::mxfp4 && !is_smoothed)
    return {read_codes(weight), read_block_scales(weight)};
  const auto is_fp4 = [](const Weight& x) { return x.element == DType::e2m1; };
  const auto names_codes = [](const std::string& name) {
    return name.ends_with("_blocks") || name.ends_with("weight_packed");
  };
  // A fresh scan lacks the caller's layout, and so may not know this weight.
  const auto has_fp4 = [&] {
    return is_fp4(weight) || holds_nvfp4(checkpoint) ||
           std::ranges::any_of(checkpoint.in_other_shards(""), names_codes) ||
           std::ranges::any_of(weights_of(checkpoint).known, is_fp4);
  };
  if (quantize ? !*quantize : has_fp4()) {
    throw weight_refusal(
        weight,
        formatted("its checkpoint keeps it in {}{}; pass quantize=True to round it to MXFP4",
                  name_of(weight.format), is_smoothed ? " with a pre_quant_scale" : ""));
  }
  Mxfp4Weight loaded{std::vector<std::uint8_t>(blocks * mx_block / 2),
                     std::vector<std::uint8_t>(blocks)};
  quantize_mxfp4({decode_weight(weight).data(), DType::f32, rows, columns, columns},
                 {rows, columns, loaded.codes.data(), loaded.scales.data()});
  return loaded;
}

}  // namespace perclock::internal
