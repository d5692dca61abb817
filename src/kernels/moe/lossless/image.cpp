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

struct RowRun {
  std::byte* first;
  std::size_t pitch;
};

void copy_rows(const RowRun& to, const RowRun& from, std::size_t row_bytes, int rows,
               std::optional<Stream> stream) {
  if (stream) {
    check_cuda(cudaMemcpy2DAsync(to.first, to.pitch, from.first, from.pitch, row_bytes, rows,
                                 cudaMemcpyDefault, *stream),
               "reordering rows");
    return;
  }
  for (int row = 0; row < rows; ++row)
    std::copy_n(from.first + row * from.pitch, row_bytes, to.first + row * to.pitch);
}

// Calls `copy(in the image's order, in the caller's, rows)` for each half, or for the whole.
template <class Copy>
void for_each_run(const lossless::Layout& one, packed::RowOrder order, std::byte* ordered,
                  const RowRun& callers, const Copy& copy) {
  const int runs = order.half > 0 ? 2 : 1;
  for (int run = 0; run < runs; ++run) {
    copy(RowRun{ordered + run * one.row_bytes(), runs * one.row_bytes()},
         RowRun{callers.first + order.source(run) * callers.pitch, callers.pitch}, one.rows / runs);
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

lossless::Kind kind_of(const moe::ExactMatrix& matrix) {
  if (checked_matrix(matrix.weights, matrix.scales).dtype == DType::bf16)
    return lossless::Kind::bf16;
  return matrix.scales && matrix.scales->shape.size() == 2 ? lossless::Kind::fp8_block
                                                           : lossless::Kind::fp8;
}

void check_matrix(const Layout& layout, const Place& place, const moe::ExactMatrix& matrix) {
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

void pack_matrix(const Layout& layout, const Place& place, const moe::ExactMatrix& matrix,
                 SideList& side, std::optional<Stream> stream) {
  check_matrix(layout, place, matrix);
  if (stream) check_can_wait(*stream);
  const lossless::Layout one = layout.lossless_matrix(place.projection);
  const std::shared_ptr<std::byte> rows = scratch_of(one.row_bytes() * one.rows, stream);
  for_each_run(one, place.order(layout), rows.get(),
               {static_cast<std::byte*>(matrix.weights.data),
                bytes_of(one.type, row_stride_of(matrix.weights))},
               [&](const RowRun& ordered, const RowRun& callers, int count) {
                 copy_rows(ordered, callers, one.row_bytes(), count, stream);
               });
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

void unpack_matrix(const Layout& layout, const Place& place, void* weights, float* scales,
                   std::optional<Stream> stream) {
  const lossless::Layout one = layout.lossless_matrix(place.projection);
  const packed::RowOrder order = place.order(layout);
  const lossless::Weights view =
      layout.lossless_stack(place.image, place.projection).of(place.expert);
  const std::shared_ptr<std::byte> rows = scratch_of(one.row_bytes() * one.rows, stream);
  if (stream) {
    lossless::launch_unpack(view, one.type, rows.get(), *stream);
  } else {
    lossless::unpack_image(one, view.data, rows.get(), view.side);
  }
  for_each_run(one, order, rows.get(), {static_cast<std::byte*>(weights), one.row_bytes()},
               [&](const RowRun& ordered, const RowRun& callers, int count) {
                 copy_rows(callers, ordered, one.row_bytes(), count, stream);
               });
  if (one.scale_count == 0) return;

  std::vector<float> stored(one.scale_count);
  copy_and_wait(stored.data(), view.data + one.scales(), sizeof(float) * stored.size(), stream);
  const auto source = [&](int row) { return order.source(row); };
  std::vector<float> values(one.rows);
  if (one.has_block_scales) {
    values = lossless::grid_of_scales(stored, one.rows, one.columns, source);
  } else {
    for (int row = 0; row < one.rows; ++row) values[source(row)] = stored[row];
  }
  copy_and_wait(scales, values.data(), sizeof(float) * values.size(), stream);
}

}  // namespace perclock::internal::experts
