#include "formats/lossless/scales.hpp"

#include <algorithm>

namespace perclock::internal::lossless {
namespace {

// The place in the grid of each scale of an image.
std::vector<int> places_in_grid(int rows, int columns, const SourceRow& source) {
  const int blocks = scale_blocks(columns);
  std::vector<int> places(Layout{DType::e4m3, rows, columns}.block_scale_count());
  for (int i = 0; int& place : places) {
    const int row = std::min(i / 2 / blocks * tile_rows + i % 2, rows - 1);
    place = source(row) / scale_block * blocks + i++ / 2 % blocks;
  }
  return places;
}

}  // namespace

int count_scales(std::span<const std::byte> scales, int count) {
  // All are equal if the array equals itself shifted by one.
  const std::size_t width = scales.size() / count;
  return std::ranges::equal(scales.subspan(width), scales.first(scales.size() - width)) ? 1 : count;
}

Scales fewest_scales(std::vector<float> by_row) {
  if (!by_row.empty())
    by_row.resize(count_scales(std::as_bytes(std::span(by_row)), static_cast<int>(by_row.size())));
  return {std::move(by_row)};
}

Array scales_array(const Layout& layout, void* scales) {
  Array array{scales, DType::f32, {layout.rows}};
  if (layout.has_block_scales)
    array.shape = {scale_blocks(layout.rows), scale_blocks(layout.columns)};
  return array;
}

Scales scales_of_grid(std::span<const float> grid, int rows, int columns, const SourceRow& source) {
  Scales scales{.by_blocks = true};
  for (const int place : places_in_grid(rows, columns, source))
    scales.values.push_back(grid[place]);
  return scales;
}

std::vector<float> grid_of_scales(std::span<const float> values, int rows, int columns) {
  std::vector<float> grid(static_cast<std::size_t>(scale_blocks(rows)) * scale_blocks(columns));
  for (std::size_t i = 0; const int place : places_in_grid(rows, columns, std::identity()))
    grid[place] = values[i++];
  return grid;
}

}  // namespace perclock::internal::lossless
