#include "kernels/moe/lossless/image.hpp"

#include <algorithm>
#include <limits>

#include "base/cuda/runtime.hpp"
#include "base/format.hpp"
#include "formats/scalar.hpp"
#include "kernels/gemm/arguments.hpp"
#include "kernels/lossless/packed.hpp"
#include "kernels/lossless/unpack.hpp"

namespace perclock::internal::experts {
namespace {

std::shared_ptr<std::byte> scratch_of(std::size_t bytes, std::optional<Stream> stream) {
  return stream ? workspace_for({bytes}, {}, "prepare", *stream) : lossless::allocate_bytes(bytes);
}

// Into contiguous rows.
void copy_in_order(const Array& weights, packed::RowOrder order, std::byte* to,
                   std::optional<Stream> stream) {
  const std::size_t width = bytes_of(weights.dtype, weights.shape[1]);
  const std::size_t pitch = bytes_of(weights.dtype, row_stride_of(weights));
  const auto row_at = [&](int row) {
    return static_cast<const std::byte*>(weights.data) + order.source(row) * pitch;
  };
  if (!stream) {
    for (int row = 0; row < weights.shape[0]; ++row)
      std::copy_n(row_at(row), width, to + row * width);
    return;
  }
  const int runs = order.half > 0 ? 2 : 1;
  for (int run = 0; run < runs; ++run) {
    check_cuda(cudaMemcpy2DAsync(to + run * width, runs * width, row_at(run), pitch, width,
                                 weights.shape[0] / runs, cudaMemcpyDefault, *stream),
               "reordering rows");
  }
}

lossless::Scales ordered_scales(const lossless::Layout& one, packed::RowOrder order,
                                const std::optional<Array>& given, std::optional<Stream> stream) {
  std::vector<float> ordered(one.scale_count, 1);
  if (!given) return {ordered};
  const std::vector<float> values = floats_of(*given, stream);
  const auto source = [&](int row) { return order.source(row); };
  if (one.has_block_scales) return lossless::scales_of_grid(values, one.rows, one.columns, source);
  for (int row = 0; row < one.rows; ++row) ordered[row] = values[source(row)];
  return {ordered};
}

// Moves a matrix's exceptions to the end of the layer's, and its `starts` with them.
void move_side_list(const lossless::Image& image, SideList& side, std::optional<Stream> stream) {
  const lossless::Layout& one = image.layout;
  const std::size_t first = side.size();
  if (first + one.side_words > std::numeric_limits<std::uint32_t>::max())
    throw InputError("these experts have over 16 GiB of exceptions, and would not shrink");
  side.resize(first + one.side_words);
  copy_and_wait(side.data() + first, image.bytes.get() + one.side(), one.bytes() - one.side(),
                stream);
  std::vector<std::uint32_t> starts(one.tiles() + 1);
  const std::size_t bytes = one.shifts() - one.starts();
  copy_and_wait(starts.data(), image.bytes.get() + one.starts(), bytes, stream);
  for (std::uint32_t& start : starts) start += first;
  copy_and_wait(image.bytes.get() + one.starts(), starts.data(), bytes, stream);
}

}  // namespace

lossless::Kind kind_of(const moe::LosslessMatrix& matrix) {
  if (checked_matrix(matrix.weights, matrix.scales).dtype == DType::bf16)
    return lossless::Kind::bf16;
  return matrix.scales && matrix.scales->shape.size() == 2 ? lossless::Kind::fp8_block
                                                           : lossless::Kind::fp8;
}

void check_matrix(const Layout& layout, const Place& place, const moe::LosslessMatrix& matrix) {
  const lossless::Layout wanted = layout.lossless_matrix(place.projection);
  try {
    const lossless::Kind kind = kind_of(matrix);
    const auto& shape = matrix.weights.shape;
    if (kind == wanted.kind() && shape[0] == wanted.rows && shape[1] == wanted.columns) return;
    throw InputError(formatted("expected {} of the shape ({}, {}), and it is {} of ({}, {})",
                               name_of(wanted.kind()), wanted.rows, wanted.columns, name_of(kind),
                               shape[0], shape[1]));
  } catch (const InputError& error) {
    throw InputError(
        formatted("{}[{}]: {}", name_of(place.projection), place.expert, error.what()));
  }
}

void pack_matrix(const Layout& layout, const Place& place, const moe::LosslessMatrix& matrix,
                 SideList& side, std::optional<Stream> stream) {
  check_matrix(layout, place, matrix);
  if (stream) check_can_wait(*stream);
  const lossless::Layout one = layout.lossless_matrix(place.projection);
  const std::shared_ptr<std::byte> rows = scratch_of(one.row_bytes() * one.rows, stream);
  copy_in_order(matrix.weights, place.order(layout), rows.get(), stream);
  const Matrix ordered{rows.get(), one.type, one.rows, one.columns, one.columns};
  const lossless::Scales scales = ordered_scales(one, place.order(layout), matrix.scales, stream);
  const auto allocate = [&](const lossless::Image& like) {
    return scratch_of(like.layout.bytes(), stream);
  };
  const lossless::Image image =
      stream ? pack_to_gpu(ordered, scales, lossless::Compress::always, *stream, allocate)
             : lossless::pack_image(ordered, scales, lossless::Compress::always);
  move_side_list(image, side, stream);
  copy_and_wait(place.start(layout), image.bytes.get(), one.side(), stream);
}

void finish_image(const Layout& layout, const std::byte* first, const SideList& side,
                  std::byte* image, std::optional<Stream> stream) {
  copy_and_wait(image, first, layout.side(), stream);
  copy_and_wait(image + layout.side(), side.data(), sizeof(std::uint32_t) * side.size(), stream);
}

void unpack_rows(const Layout& layout, const Place& place, void* out,
                 std::optional<Stream> stream) {
  const lossless::Weights view =
      layout.lossless_stack(place.image, place.projection).of(place.expert);
  if (stream) {
    lossless::launch_unpack(view, view.type, out, *stream);
  } else {
    lossless::unpack_image(layout.lossless_matrix(place.projection), view.data, out, view.side);
  }
}

}  // namespace perclock::internal::experts
