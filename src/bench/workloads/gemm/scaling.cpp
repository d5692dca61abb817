#include "bench/workloads/gemm/scaling.hpp"

#include <cstring>
#include <memory>

#include "base/format.hpp"
#include "base/units.hpp"
#include "bench/workloads/extensions.hpp"
#include "formats/mxfp4.hpp"
#include "formats/nvfp4.hpp"
#include "formats/scalar.hpp"

namespace perclock::internal {
namespace {

Rectangle block_of(Scaling scaling, Side side, std::size_t k) {
  switch (scaling) {
    case Scaling::block: return {side == Side::a ? 1U : 128U, 128};
    case Scaling::mxfp4:
    case Scaling::mxfp8: return {1, mx_block};
    case Scaling::nvfp4: return {1, nvfp4_block};
    default: return {1, k};
  }
}

bool is_mx(Scaling scaling) { return scaling == Scaling::mxfp8 || scaling == Scaling::mxfp4; }

// cuBLASLt never reads those of MXFP4.
ScaleGrid grid_of_bytes(Scaling scaling, const Rectangle& blocks) {
  return {blocks.rows, blocks.columns,
          scaling == Scaling::mxfp4 ? ScaleLayout::rows : ScaleLayout::tiles_128x4};
}

std::vector<std::uint8_t> as_codes(std::span<const std::byte> bytes) {
  const auto* const first = reinterpret_cast<const std::uint8_t*>(bytes.data());
  return {first, first + bytes.size()};
}

}  // namespace

ScaledOperand::ScaledOperand(const GemmProblem& problem, Side side)
    : scaling_(problem.scaling),
      side_(side),
      dtype_(scaling_ == Scaling::nvfp4 || scaling_ == Scaling::mxfp4 ? DType::e2m1 : DType::e4m3),
      generator_(side == Side::a ? problem.a : problem.b),
      scales_(problem.scales),
      size_{side == Side::a ? problem.shape.m : problem.shape.n, problem.shape.k},
      block_(block_of(scaling_, side, size_.columns)),
      grid_{divide_up(size_.rows, block_.rows), divide_up(size_.columns, block_.columns)} {
  if (scale_type() == DType::f32) return;
  scale_grid(uppercase(name_of(scaling_)), static_cast<int>(block_.columns),
             static_cast<std::int64_t>(size_.rows), static_cast<std::int64_t>(size_.columns),
             ScaleLayout::rows);
}

DType ScaledOperand::scale_type() const {
  if (scaling_ == Scaling::nvfp4) return DType::e4m3;
  return is_mx(scaling_) ? DType::uint8 : DType::f32;
}

std::size_t ScaledOperand::scale_count() const {
  if (scale_type() != DType::f32) return grid_of_bytes(scaling_, grid_).bytes();
  if (block_.rows > 1) return grid_.rows * round_up(grid_.columns, 4);
  return grid_.columns == 1 ? grid_.rows : round_up(grid_.rows, 4) * grid_.columns;
}

// Scales of 128×128 blocks run along K, and those of 1×128 blocks across it.
std::size_t ScaledOperand::scale_index(std::size_t row, std::size_t column) const {
  if (scale_type() != DType::f32) return grid_of_bytes(scaling_, grid_).offset(row, column);
  return block_.rows > 1 ? row * round_up(grid_.columns, 4) + column
                         : column * round_up(grid_.rows, 4) + row;
}

void ScaledOperand::place_scales(std::span<const std::byte> row_major, Stored& stored) const {
  const std::size_t width = bytes_of(scale_type());
  stored.scales.assign(scale_count() * width, 0);
  for (std::size_t i = 0; i < grid_.rows * grid_.columns; ++i) {
    std::memcpy(&stored.scales[scale_index(i / grid_.columns, i % grid_.columns) * width],
                &row_major[i * width], width);
  }
}

// The global scale is dropped: it would only multiply the output.
ScaledOperand::Stored ScaledOperand::quantized_to_nvfp4(const std::byte* floats,
                                                        DeviceKind device) const {
  const auto rows = static_cast<std::int64_t>(size_.rows);
  const auto columns = static_cast<std::int64_t>(size_.columns);
  const std::size_t code_bytes = size_.rows * size_.columns / 2;
  const Buffer codes(device, code_bytes, 1);
  const Buffer scales(device, scale_count() + sizeof(float), 1);
  const Matrix input{floats, DType::f32, rows, columns, columns};
  const nvfp4::Quantized out{rows,
                             columns,
                             reinterpret_cast<std::uint8_t*>(codes.data(0)),
                             reinterpret_cast<std::uint8_t*>(scales.data(0)),
                             reinterpret_cast<float*>(scales.data(0) + scale_count()),
                             ScaleLayout::tiles_128x4};
  if (device == DeviceKind::cuda) {
    gpu_quantizer()(input, out);
  } else {
    quantize_nvfp4(input, out, {});
  }
  return {codes.read_as<std::uint8_t>(0, 0, code_bytes),
          scales.read_as<std::uint8_t>(0, 0, scale_count())};
}

ScaledOperand::Stored ScaledOperand::quantized(const std::byte* floats) const {
  const auto columns = static_cast<std::int64_t>(size_.columns);
  const Matrix input{floats, DType::f32, static_cast<std::int64_t>(size_.rows), columns, columns};
  Stored stored;
  if (scaling_ == Scaling::mxfp4) {
    stored.codes.resize(size_.rows * size_.columns / 2);
    stored.scales.resize(scale_count());
    quantize_mxfp4(input, {input.rows, columns, stored.codes.data(), stored.scales.data()});
    return stored;
  }
  if (scaling_ == Scaling::mxfp8) {
    Mxfp8Matrix mx = quantize_mxfp8(input);
    stored.codes = std::move(mx.codes);
    place_scales(std::as_bytes(std::span(mx.scales)), stored);
    return stored;
  }
  Fp8Matrix fp8 = quantize_fp8(input, block_);
  stored.codes = std::move(fp8.codes);
  place_scales(std::as_bytes(std::span(fp8.scales)), stored);
  return stored;
}

ScaledOperand::Stored ScaledOperand::made(BufferPool& pool) const {
  const std::uint64_t elements = size_.rows * size_.columns;
  const auto sequence = static_cast<std::uint32_t>(side_);
  const bool is_codes = generator_.kind == OperandKind::codes;
  const Generator values = is_codes ? Generator{} : generator_;
  Stored stored;
  if (scaling_ == Scaling::nvfp4 && pool.device() == DeviceKind::cuda &&
      gpu_quantizer() != nullptr) {
    stored = quantized_to_nvfp4(pool.draw_on_device(values, DType::f32, elements, sequence).data(0),
                                DeviceKind::cuda);
  } else {
    const std::vector<std::byte> floats = pool.draw(values, DType::f32, elements, sequence);
    stored = scaling_ == Scaling::nvfp4 ? quantized_to_nvfp4(floats.data(), DeviceKind::host)
                                        : quantized(floats.data());
  }
  if (is_codes) {
    stored.codes = as_codes(pool.draw(generator_, dtype_ == DType::e2m1 ? DType::uint8 : dtype_,
                                      stored.codes.size(), sequence));
  }
  if (!scales_) return stored;

  // No scale has a sign, and one of E8M0 is the exponent of an f32.
  const DType drawn_type = scaling_ == Scaling::nvfp4 ? DType::e4m3 : DType::f32;
  const std::size_t width = bytes_of(drawn_type);
  const std::size_t blocks = grid_.rows * grid_.columns;
  std::vector<std::byte> drawn = pool.draw(*scales_, drawn_type, blocks, sequence + 2);
  for (std::size_t i = 0; i < blocks; ++i) {
    std::byte* const top = &drawn[(i + 1) * width - 1];
    *top &= std::byte{0x7F};
    if (is_mx(scaling_)) drawn[i] = *top << 1U | top[-1] >> 7U;
  }
  place_scales(drawn, stored);
  return stored;
}

std::array<BufferNeeds::Input, 2> ScaledOperand::inputs(BufferPool& pool) const {
  // Made once for both, and not at all if another case has them.
  const auto maker = [self = *this, &pool, stored = std::make_shared<std::optional<Stored>>()](
                         std::vector<std::uint8_t> Stored::* part) {
    return [=, &pool] {
      if (!*stored) *stored = self.made(pool);
      return std::move(**stored.*part);
    };
  };
  const std::string name = side_ == Side::a ? "a" : "b";
  const std::string form =
      formatted("{} {} {}x{}", name, name_of(scaling_), size_.rows, size_.columns);
  return {{{name, generator_, dtype_, size_.rows * size_.columns, form, maker(&Stored::codes)},
           {name + std::string(scales_suffix), scales_.value_or(generator_), scale_type(),
            scale_count(), form + (scales_ ? " given" : ""), maker(&Stored::scales)}}};
}

std::vector<double> ScaledOperand::values(const Buffer& codes, const Buffer& scales, int copy,
                                          std::size_t row, std::size_t first,
                                          std::size_t count) const {
  const std::size_t per_byte = dtype_ == DType::e2m1 ? 2 : 1;
  const std::vector<std::uint8_t> bytes =
      codes.read_as<std::uint8_t>(copy, (row * size_.columns + first) / per_byte, count / per_byte);
  // All the row's scales in one read, since each read waits for the device.
  const std::size_t grid_row = row / block_.rows;
  const std::size_t lowest = scale_index(grid_row, first / block_.columns);
  const std::size_t highest = scale_index(grid_row, (first + count - 1) / block_.columns);
  const std::size_t width = bytes_of(scale_type());
  const auto stored =
      scales.read_as<std::uint8_t>(copy, lowest * width, (highest - lowest + 1) * width);

  std::vector<double> values(count);
  for (std::size_t i = 0; i < count; ++i) {
    std::uint32_t bits = 0;
    std::memcpy(&bits,
                &stored[(scale_index(grid_row, (first + i) / block_.columns) - lowest) * width],
                width);
    const double scale = is_mx(scaling_) ? decode_e8m0(bits) : decode(scale_type(), bits);
    values[i] = decode(dtype_, bytes[i / per_byte] >> (i % per_byte * 4)) * scale;
  }
  return values;
}

}  // namespace perclock::internal
