#include "kernels/lossless/packer.hpp"

#include <algorithm>
#include <numeric>

#include "base/cuda/runtime.hpp"
#include "formats/lossless/codebook.hpp"
#include "kernels/gemm/workspace.hpp"
#include "kernels/lossless/pack.hpp"

namespace perclock::internal::lossless {
namespace {

void copy(void* to, const void* from, std::size_t bytes, Stream stream) {
  if (bytes == 0) return;
  check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "packing weights");
}

void wait_for(Stream stream) { check_cuda(cudaStreamSynchronize(stream), "packing weights"); }

// The host chooses it, from the rows that its own packer would sample.
Codebook codebook_of(const Matrix& weights, const Layout& layout, Stream stream) {
  const std::vector<int> rows = sampled_rows(layout.rows, layout.columns);
  const std::size_t bytes = rows.size() * layout.row_bytes();
  WorkspaceLayout buffers;
  buffers.reserve(bytes);
  const std::size_t indices = buffers.reserve(rows.size() * sizeof(int));
  const std::shared_ptr<std::byte> scratch = workspace_for(buffers, {}, "pack", stream);
  copy(scratch.get() + indices, rows.data(), rows.size() * sizeof(int), stream);
  launch_gather_rows(weights, {reinterpret_cast<const int*>(scratch.get() + indices), rows.size()},
                     scratch.get(), stream);
  const std::shared_ptr<std::byte> sample = allocate_bytes(bytes);
  copy(sample.get(), scratch.get(), bytes, stream);
  wait_for(stream);
  return choose_codebook(layout.rows, layout.columns, [&](int row) {
    const auto place = std::ranges::lower_bound(rows, row) - rows.begin();
    return Matrix{sample.get() + place * layout.row_bytes(), layout.type, 1, layout.columns,
                  layout.columns};
  });
}

}  // namespace

Image upload(Image image, const Allocator& allocate, Stream stream) {
  const std::shared_ptr<std::byte> on_host = std::move(image.bytes);
  image.bytes = allocate(image);
  copy(image.bytes.get(), on_host.get(), image.layout.bytes(), stream);
  wait_for(stream);
  return image;
}

Image code_on_gpu(const Matrix& weights, const Scales& scales, Compress compress,
                  const Allocator& allocate, Stream stream) {
  const Layout least = layout_for(plain_layout(weights, scales), 0, compress);
  if (!least.is_coded) return {least};
  const Codebook book = codebook_of(weights, least, stream);

  std::vector<std::uint32_t> starts(least.tiles() + 1);
  const std::size_t starts_bytes = least.shifts() - least.starts();
  const std::size_t shifts_bytes = least.side() - least.shifts();
  WorkspaceLayout buffers;
  const std::size_t codes = buffers.reserve(book.codes.size());
  const std::size_t shifts = buffers.reserve(shifts_bytes);
  const std::size_t lengths = buffers.reserve(starts_bytes);
  const std::shared_ptr<std::byte> scratch = workspace_for(buffers, {}, "pack", stream);
  auto* const bytes = reinterpret_cast<std::uint8_t*>(scratch.get());
  Coding coding{weights, bytes + codes, bytes + shifts,
                reinterpret_cast<std::uint32_t*>(bytes + lengths)};
  copy(bytes + codes, book.codes.data(), book.codes.size(), stream);
  launch_measure_tiles(coding, least, book.shift_offset, stream);
  copy(&starts[1], coding.starts, starts_bytes - sizeof starts[0], stream);
  wait_for(stream);

  Image image{
      layout_for(least, std::accumulate(starts.begin(), starts.end(), std::size_t{0}), compress)};
  const Layout& layout = image.layout;
  if (!layout.is_coded) return image;
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  image.bytes = allocate(image);
  std::byte* const to = image.bytes.get();
  copy(to + layout.scales(), scales.values.data(), sizeof(float) * layout.scale_count, stream);
  copy(to + layout.table(), book.table.data(), sizeof book.table, stream);
  copy(to + layout.starts(), starts.data(), starts_bytes, stream);
  copy(to + layout.shifts(), coding.shifts, shifts_bytes, stream);
  coding.starts = reinterpret_cast<std::uint32_t*>(to + layout.starts());
  launch_write_tiles(coding, layout, to, stream);
  wait_for(stream);
  return image;
}

}  // namespace perclock::internal::lossless
