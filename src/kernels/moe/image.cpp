#include "kernels/moe/image.hpp"

#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "base/text.hpp"
#include "kernels/fp4/arguments.hpp"
#include "kernels/fp4/prepared.hpp"

namespace perclock::internal::experts {
namespace {

std::size_t projection_bytes(const Layout& layout, Projection projection) {
  return round_up(
      layout.biases(projection) + (layout.has_biases ? sizeof(float) * layout.rows(projection) : 0),
      256);
}

packed::Image image_at(const Layout& layout, const Place& place) {
  return {layout.fp4_matrix(place.projection), place.start(layout)};
}

}  // namespace

Format parse_format(std::string_view name) {
  std::vector<std::string_view> known;
  for (const Format& format : all_formats) {
    if (format_name(format) == lowercase(name)) return format;
    known.push_back(format_name(format));
  }
  throw InputError(unknown_choice("format", name, known));
}

std::string_view format_name(const Format& format) {
  return std::visit([](auto kind) { return name_of(kind); }, format);
}

int Layout::rows(Projection projection) const {
  return projection == Projection::down ? hidden : (is_gated ? 2 : 1) * intermediate;
}

int Layout::columns(Projection projection) const {
  return projection == Projection::down ? intermediate : hidden;
}

packed::Layout Layout::fp4_matrix(Projection projection) const {
  return {
      .rows = rows(projection), .columns = columns(projection), .kind = std::get<Fp4Kind>(format)};
}

lossless::Layout Layout::lossless_matrix(Projection projection) const {
  const auto kind = std::get<lossless::Kind>(format);
  lossless::Layout one{.type = type_of(kind),
                       .rows = rows(projection),
                       .columns = columns(projection),
                       .has_block_scales = kind == lossless::Kind::fp8_block,
                       .is_coded = true};
  if (kind != lossless::Kind::bf16)
    one.scale_count = one.has_block_scales ? one.block_scale_count() : one.rows;
  return one;
}

std::size_t Layout::offset(Projection projection) const {
  return projection == Projection::down ? projection_bytes(*this, Projection::gate_up) : 0;
}

std::size_t Layout::biases(Projection projection) const {
  return is_lossless() ? round_up(lossless_matrix(projection).side(), 16)
                       : fp4_matrix(projection).bytes();
}

std::size_t Layout::expert_bytes() const {
  return projection_bytes(*this, Projection::gate_up) + projection_bytes(*this, Projection::down);
}

Stack<packed::Weights> Layout::fp4_stack(std::byte* image, Projection projection) const {
  const packed::Layout one = fp4_matrix(projection);
  return {one.format().weights(image + offset(projection), one.rows, one.columns), expert_bytes(),
          one.scales(), has_biases ? biases(projection) : 0};
}

Stack<lossless::Weights> Layout::lossless_stack(std::byte* image, Projection projection) const {
  const lossless::Layout one = lossless_matrix(projection);
  lossless::Weights first =
      view_of(lossless::borrowed({one}, image + offset(projection)), 0, one.rows);
  first.side = reinterpret_cast<const std::uint32_t*>(image + side());
  return {first, expert_bytes(), one.kind() == lossless::Kind::fp8 ? one.scales() : 0,
          has_biases ? biases(projection) : 0};
}

std::byte* Place::start(const Layout& layout) const {
  return image + expert * layout.expert_bytes() + layout.offset(projection);
}

packed::RowOrder Place::order(const Layout& layout) const {
  const bool has_halves = projection == Projection::gate_up && layout.is_gated && !is_interleaved;
  return {has_halves ? layout.intermediate : 0};
}

Layout layout_of(const Format& format, std::int64_t experts, std::int64_t hidden,
                 std::int64_t intermediate, bool is_gated, bool has_biases) {
  constexpr std::int64_t largest = 1 << 16;
  const auto* const fp4 = std::get_if<Fp4Kind>(&format);
  int block = fp4 != nullptr ? block_of(*fp4) : 16;
  if (format == Format(lossless::Kind::fp8_block)) block = lossless::scale_block;
  const std::string name(format_name(format));
  if (experts < 1 || experts > max_experts)
    throw InputError(
        formatted("there are {} experts, and a layer has 1 to {}", experts, max_experts));
  for (const auto& [what, size] : {std::pair("hidden", hidden), {"intermediate", intermediate}}) {
    if (size < 1 || size > largest || size % block != 0) {
      throw InputError(formatted("the {} size is {}, and {} needs a multiple of {}, from {} to {}",
                                 what, size, fp4 != nullptr ? uppercase(name) : name, block, block,
                                 largest));
    }
  }
  return {format,
          static_cast<int>(experts),
          static_cast<int>(hidden),
          static_cast<int>(intermediate),
          is_gated,
          has_biases,
          true,
          format != Format(lossless::Kind::bf16)};
}

void check_matrix(const Layout& layout, const Place& place, const Fp4Matrix& matrix) {
  const Fp4Shape found = shape_of(matrix);
  const packed::Layout wanted = layout.fp4_matrix(place.projection);
  if (found.kind == wanted.kind && found.rows == wanted.rows && found.columns == wanted.columns)
    return;
  throw InputError(formatted("{}[{}]: expected {} of the shape ({}, {}), and it is {} of ({}, {})",
                             name_of(place.projection), place.expert, name_of(wanted.kind),
                             wanted.rows, wanted.columns, name_of(found.kind), found.rows,
                             found.columns));
}

void pack_matrix(Layout& layout, const Place& place, const Fp4Matrix& matrix,
                 std::optional<Stream> stream) {
  check_matrix(layout, place, matrix);
  const auto memory = [&](const packed::Layout& /*same*/) { return image_at(layout, place).bytes; };
  try {
    if (stream) check_preparable(matrix, *stream);
    const packed::Layout made =
        packed::pack_image(matrix, nullptr, stream, memory, place.order(layout)).layout;
    layout.fits_bf16 &= made.fits_bf16;
    layout.fits_f16 &= made.fits_f16;
  } catch (const InputError& error) {
    throw InputError(
        formatted("{}[{}]: {}", name_of(place.projection), place.expert, error.what()));
  }
}

void unpack_matrix(const Layout& layout, const Place& place, const Fp4Matrix& out,
                   std::optional<Stream> stream) {
  check_matrix(layout, place, out);
  packed::unpack_image(image_at(layout, place), out, stream, place.order(layout));
}

void pack_biases(const Layout& layout, const Place& place, const std::vector<float>& biases,
                 std::optional<Stream> stream) {
  const int rows = layout.rows(place.projection);
  const packed::RowOrder order = place.order(layout);
  std::vector<float> ordered(rows);
  for (int row = 0; row < rows; ++row) ordered[row] = biases.at(order.source(row));
  copy_and_wait(place.start(layout) + layout.biases(place.projection), ordered.data(),
                sizeof(float) * ordered.size(), stream);
}

}  // namespace perclock::internal::experts
