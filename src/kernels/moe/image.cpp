#include "kernels/moe/image.hpp"

#include "base/format.hpp"
#include "base/text.hpp"
#include "kernels/fp4/arguments.hpp"
#include "kernels/fp4/prepared.hpp"

namespace perclock::internal::experts {
namespace {

std::size_t projection_bytes(const Layout& layout, Projection projection) {
  const packed::Layout matrix = layout.matrix(projection);
  return round_up(matrix.bytes() + (layout.has_biases ? sizeof(float) * matrix.rows : 0), 256);
}

packed::Image image_at(const Layout& layout, const Place& place) {
  return {layout.matrix(place.projection),
          layout.stack(place.image, place.projection).of(place.expert).data};
}

packed::RowOrder order_at(const Layout& layout, const Place& place) {
  const bool has_halves =
      place.projection == Projection::gate_up && layout.is_gated && !place.is_interleaved;
  return {has_halves ? layout.intermediate : 0};
}

}  // namespace

packed::Layout Layout::matrix(Projection projection) const {
  if (projection == Projection::down)
    return {.rows = hidden, .columns = intermediate, .kind = kind};
  return {.rows = (is_gated ? 2 : 1) * intermediate, .columns = hidden, .kind = kind};
}

std::size_t Layout::offset(Projection projection) const {
  return projection == Projection::down ? projection_bytes(*this, Projection::gate_up) : 0;
}

std::size_t Layout::expert_bytes() const {
  return projection_bytes(*this, Projection::gate_up) + projection_bytes(*this, Projection::down);
}

Stack Layout::stack(std::byte* image, Projection projection) const {
  const packed::Layout one = matrix(projection);
  return {one.format().weights(image + offset(projection), one.rows, one.columns), expert_bytes(),
          one.scales(), has_biases ? one.bytes() : 0};
}

Layout layout_of(Fp4Kind kind, std::int64_t experts, std::int64_t hidden, std::int64_t intermediate,
                 bool is_gated, bool has_biases) {
  constexpr std::int64_t largest = 1 << 16;
  const int block = block_of(kind);
  if (experts < 1 || experts > max_experts)
    throw InputError(
        formatted("there are {} experts, and a layer has 1 to {}", experts, max_experts));
  for (const auto& [what, size] : {std::pair("hidden", hidden), {"intermediate", intermediate}}) {
    if (size < 1 || size > largest || size % block != 0) {
      throw InputError(formatted("the {} size is {}, and {} needs a multiple of {}, from {} to {}",
                                 what, size, uppercase(name_of(kind)), block, block, largest));
    }
  }
  return {kind,
          static_cast<int>(experts),
          static_cast<int>(hidden),
          static_cast<int>(intermediate),
          is_gated,
          has_biases};
}

void check_matrix(const Layout& layout, const Place& place, const Fp4Matrix& matrix) {
  const Fp4Shape found = shape_of(matrix);
  const packed::Layout wanted = layout.matrix(place.projection);
  if (found.kind == layout.kind && found.rows == wanted.rows && found.columns == wanted.columns)
    return;
  throw InputError(formatted("{}[{}]: expected {} of the shape ({}, {}), and it is {} of ({}, {})",
                             name_of(place.projection), place.expert, name_of(layout.kind),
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
        packed::pack_image(matrix, nullptr, stream, memory, order_at(layout, place)).layout;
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
  packed::unpack_image(image_at(layout, place), out, stream, order_at(layout, place));
}

void pack_biases(const Layout& layout, const Place& place, const std::vector<float>& biases,
                 std::optional<Stream> stream) {
  const packed::Image image = image_at(layout, place);
  const packed::RowOrder order = order_at(layout, place);
  std::vector<float> ordered(image.layout.rows);
  for (int row = 0; row < image.layout.rows; ++row) ordered[row] = biases.at(order.source(row));
  packed::copy_and_wait(image.bytes + image.layout.bytes(), ordered.data(),
                        sizeof(float) * ordered.size(), stream);
}

}  // namespace perclock::internal::experts
