#include "tools/workloads/moe_weights.hpp"

#include <cmath>

#include "formats/fp8.hpp"
#include "formats/scalar.hpp"
#include "kernels/mxfp4/quantize.hpp"
#include "kernels/nvfp4/quantize.hpp"

namespace perclock::internal {
namespace {

using experts::Projection;

constexpr std::size_t expert_shift = 32;

std::size_t first_element(int expert, Projection projection) {
  return (2 * expert + static_cast<int>(projection)) * expert_shift;
}

float shrinking(const experts::Layout& layout, Projection projection) {
  return std::ldexp(1.0F, -std::ilogb(layout.columns(projection)) / 2);
}

}  // namespace

std::uint64_t elements_of(const experts::Layout& layout, Projection projection) {
  return std::uint64_t{1} * layout.rows(projection) * layout.columns(projection);
}

std::uint64_t source_elements(const experts::Layout& layout) {
  return elements_of(layout, Projection::gate_up) + 2 * expert_shift * layout.experts;
}

MoeWeights::MoeWeights(const MoeProblem& problem, const Buffer& source)
    : layout_(problem.layout),
      dtype_(problem.dtype),
      source_(source.data(0)),
      matrix_(DeviceKind::cuda,
              256 + (layout_.is_lossless() ? 0 : 5 * elements_of(layout_, Projection::gate_up)),
              1) {
  if (!layout_.is_lossless()) return;
  const std::size_t count = source_elements(layout_);
  const auto bits = source.read_as<std::uint16_t>(0, 0, count);
  if (layout_.format != experts::Format(lossless::Kind::bf16)) {
    const auto columns = static_cast<std::int64_t>(count);
    const Fp8Matrix fp8 = quantize_fp8({bits.data(), dtype_, 1, columns, columns}, {1, count});
    stored_.fill(fp8.codes);
    fp8_scale_ = fp8.scales[0];
    return;
  }
  for (const Projection projection : {Projection::gate_up, Projection::down}) {
    const float factor = shrinking(layout_, projection);
    std::vector<std::uint8_t>& bytes = stored_.at(static_cast<std::size_t>(projection));
    for (const std::uint16_t each : bits) {
      const std::uint64_t small = encode(DType::bf16, decode(dtype_, each) * factor);
      bytes.push_back(small);
      bytes.push_back(small >> 8U);
    }
  }
}

Fp4Matrix MoeWeights::quantized(int expert, Projection projection) const {
  const packed::Layout shape = layout_.fp4_matrix(projection);
  const std::uint64_t elements = elements_of(layout_, projection);
  const Matrix from{source_ + 2 * first_element(expert, projection), dtype_, shape.rows,
                    shape.columns, shape.columns};
  auto* const codes = reinterpret_cast<std::uint8_t*>(matrix_.data(0)) + 256 + 4 * elements;
  if (shape.kind == Fp4Kind::mxfp4) {
    const mxfp4::Quantized out{shape.rows, shape.columns, codes, codes + elements / 2};
    launch_mxfp4_quantize(from, out, nullptr, mxfp4::BlockScales::abs_max);
    return out;
  }
  const nvfp4::Quantized out{shape.rows, shape.columns, codes, codes + elements / 2,
                             reinterpret_cast<float*>(matrix_.data(0))};
  launch_nvfp4_quantize(from, out, {}, nullptr);
  return out;
}

// They vary, so that the check would notice one in the wrong place.
std::vector<float> MoeWeights::fp8_scales(int expert, Projection projection) const {
  const lossless::Layout one = layout_.lossless_matrix(projection);
  std::vector<float> scales(one.has_block_scales ? lossless::scale_blocks(one.rows) *
                                                       lossless::scale_blocks(one.columns)
                                                 : one.scale_count);
  for (int i = expert; float& scale : scales)
    scale =
        fp8_scale_ * shrinking(layout_, projection) * (0.7F + 0.1F * static_cast<float>(i++ % 7));
  return scales;
}

void MoeWeights::pack(experts::Layout& layout, const experts::Place& place,
                      experts::SideList& side) const {
  if (layout.is_lossless()) {
    const lossless::Layout one = layout.lossless_matrix(place.projection);
    const std::uint8_t* const first =
        stored_.at(static_cast<std::size_t>(place.projection)).data() +
        bytes_of(one.type, first_element(place.expert, place.projection));
    std::vector<float> scales = fp8_scales(place.expert, place.projection);
    moe::LosslessMatrix matrix{
        {const_cast<std::uint8_t*>(first), one.type, {one.rows, one.columns}}};
    if (!scales.empty()) matrix.scales = lossless::scales_array(one, scales.data());
    pack_matrix(layout, place, matrix, side, Stream{});
    return;
  }
  pack_matrix(layout, place, quantized(place.expert, place.projection), Stream{});
  const packed::Layout shape = layout.fp4_matrix(place.projection);
  std::byte* const at = place.start(layout) + shape.scales();
  std::vector<float> scales(shape.rows);
  move_bytes(DeviceKind::cuda, scales.data(), at, sizeof(float) * scales.size());
  for (float& scale : scales) scale *= shrinking(layout, place.projection);
  move_bytes(DeviceKind::cuda, at, scales.data(), sizeof(float) * scales.size());
}

std::vector<float> MoeWeights::values(int expert, Projection projection) const {
  if (!layout_.is_lossless()) {
    auto* const out = reinterpret_cast<float*>(matrix_.data(0) + 256);
    const Fp4Matrix matrix = quantized(expert, projection);
    if (const auto* const mx = std::get_if<mxfp4::Quantized>(&matrix)) {
      launch_mxfp4_dequantize(*mx, out, nullptr);
    } else {
      launch_nvfp4_dequantize(std::get<nvfp4::Quantized>(matrix), out, nullptr);
    }
    std::vector<float> weights = matrix_.read_as<float>(0, 256, elements_of(layout_, projection));
    for (float& weight : weights) weight *= shrinking(layout_, projection);
    return weights;
  }
  const lossless::Layout one = layout_.lossless_matrix(projection);
  const std::vector<std::uint8_t>& bytes = stored_.at(static_cast<std::size_t>(projection));
  const std::vector<float> scales = fp8_scales(expert, projection);
  constexpr int block = lossless::scale_block;
  std::vector<float> weights;
  std::size_t at = first_element(expert, projection);
  for (int row = 0; row < one.rows; ++row) {
    for (int column = 0; column < one.columns; ++column, ++at) {
      const int scale =
          one.has_block_scales ? row / block * (one.columns / block) + column / block : row;
      weights.push_back(static_cast<float>(
          scales.empty() ? decode(one.type, bytes[2 * at] | bytes[2 * at + 1] << 8U)
                         : decode(one.type, bytes[at]) * scales[scale]));
    }
  }
  return weights;
}

}  // namespace perclock::internal
