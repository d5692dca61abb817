#include "kernels/gemm/sm90_wgmma.hpp"

#include <stdexcept>

#include "base/cuda/runtime.hpp"
#include "base/units.hpp"
#include "kernels/gemm/launch.hpp"
#include "kernels/gemm/tensor_map.hpp"

namespace perclock::internal {
namespace {

int count_clusters(const void* kernel, unsigned split, std::size_t shared_bytes) {
  cudaLaunchAttribute cluster = cluster_of(split);
  const cudaLaunchConfig_t config{
      split, static_cast<unsigned>(WgmmaPlan{}.threads()), shared_bytes, nullptr, &cluster, 1};
  int count = 0;
  check_cuda(cudaOccupancyMaxActiveClusters(&count, kernel, &config),
             "counting the GPU's clusters");
  return count;
}

}  // namespace

WgmmaFormat wgmma_format_of(const TileFormat& format) {
  return {{.tile_bytes = format.tile_bytes},
          {8, 16, 32, 64, 128, 256},
          format.wgmma_kernel,
          20.1,
          0.3,
          16};
}

WgmmaOccupancy load_wgmma_kernels(const WgmmaFormat& format) {
  WgmmaOccupancy limits{device_attribute(cudaDevAttrMultiProcessorCount),
                        device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor), format,
                        std::vector<int>(format.token_counts.size())};
  for (std::size_t i = 0; i < limits.registers.size(); ++i) {
    for (const DType type : {DType::bf16, DType::f16}) {
      const void* const kernel = format.kernel(type, format.token_counts.at(i));
      if (kernel == nullptr) continue;
      cudaFuncAttributes attributes{};
      check_cuda(cudaFuncGetAttributes(&attributes, kernel), "loading the wgmma kernel");
      check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      limits.shared_bytes(1)),
                 "loading the wgmma kernel");
      limits.registers.at(i) = std::max(limits.registers.at(i), attributes.numRegs);
    }
  }
  for (int blocks = 1; blocks <= WgmmaOccupancy::max_blocks_per_sm; ++blocks) {
    for (int split = 1; split <= WgmmaPlan::max_split; ++split)
      limits.clusters.at(blocks - 1).at(split - 1) =
          count_clusters(format.kernel(DType::bf16, format.token_counts.front()), split,
                         limits.shared_bytes(blocks));
  }
  return limits;
}

Schedule WgmmaPlan::schedule(int m, int n, int k) const {
  constexpr int band_tokens = 1024;
  Schedule made{.token_tiles = ceil_div(m, tokens),
                .row_tiles = ceil_div(n, panels * packed::panel_rows),
                .k_tiles = ceil_div(k, boxes * box_columns),
                .band = band_tokens / tokens,
                .split = split};
  const int tiles = made.tiles();
  if (split > 1) {
    if (!can_split(made.k_tiles, split)) throw std::logic_error("K is too short for this split-K");
    made.blocks = tiles * split;
    made.share = ceil_div(made.k_tiles, split);
  } else if (streamed_waves == 0) {
    made.blocks = blocks == 0 ? tiles : std::min(blocks, tiles);
    made.whole_tiles = tiles;
  } else {
    made.whole_tiles = std::max(ceil_div(tiles, blocks) - streamed_waves, 0) * blocks;
    const int streamed = (tiles - made.whole_tiles) * made.k_tiles;
    made.share = ceil_div(streamed, blocks);
    made.blocks = made.whole_tiles > 0 ? blocks : ceil_div(streamed, made.share);
  }
  return made;
}

void launch_wgmma(const TileFormat& format, const TileParams& params, WgmmaPlan plan,
                  std::byte* workspace, Stream stream) {
  plan.tile_bytes = format.tile_bytes;
  launch_wgmma(format.wgmma_kernel(params.x_type, plan.tokens), params, plan, workspace, stream);
}

void launch_wgmma(const void* kernel, const AnyParams& params, WgmmaPlan plan, std::byte* workspace,
                  Stream stream) {
  const Operands& operands = *params.operands;
  CUtensorMap x = make_tensor_map(operands.x, operands.tokens, params.columns, operands.x_stride,
                                  plan.tokens, WgmmaPlan::box_columns);
  Schedule schedule = plan.schedule(operands.tokens, params.rows, params.columns);
  std::array<void*, 5> arguments{&x, const_cast<void*>(params.whole), &plan, &schedule,
                                 static_cast<void*>(&workspace)};
  launch_gemm({.what = "launching the wgmma kernel",
               .kernel = kernel,
               .blocks = dim3(schedule.blocks),
               .threads = plan.threads(),
               .shared_bytes = static_cast<std::size_t>(plan.shared_bytes()),
               .cluster = plan.split},
              arguments, operands.dependent_launch, stream);
}

}  // namespace perclock::internal
