#include "kernels/gemm/sm90_wgmma.hpp"

#include "base/cuda/runtime.hpp"
#include "base/units.hpp"
#include "kernels/gemm/tensor_map.hpp"

namespace perclock::internal {
namespace {

cudaLaunchAttribute cluster_of(unsigned blocks) {
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeClusterDimension;
  attribute.val.clusterDim = {blocks, 1, 1};
  return attribute;
}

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

WgmmaOccupancy load_wgmma_kernels(const TileFormat& format) {
  WgmmaOccupancy limits{device_attribute(cudaDevAttrMultiProcessorCount),
                        device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
                        format.tile_bytes};
  for (std::size_t i = 0; i < limits.registers.size(); ++i) {
    for (const DType type : {DType::bf16, DType::f16}) {
      const void* const kernel = format.wgmma_kernel(type, WgmmaPlan::token_counts.at(i));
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
          count_clusters(format.wgmma_kernel(DType::bf16, 8), split, limits.shared_bytes(blocks));
  }
  return limits;
}

void launch_wgmma(const TileFormat& format, TileParams params, WgmmaPlan plan, Stream stream) {
  const packed::Weights& weights = params.weights;
  plan.tile_bytes = format.tile_bytes;
  CUtensorMap x = make_tensor_map(params.x, params.tokens, weights.columns, params.x_stride,
                                  plan.tokens, WgmmaPlan::box_columns);
  cudaLaunchAttribute cluster = cluster_of(plan.split);
  const cudaLaunchConfig_t config{.gridDim = dim3(plan.split, divide_up(params.tokens, plan.tokens),
                                                  divide_up(weights.panels(), plan.panels)),
                                  .blockDim = dim3(plan.threads()),
                                  .dynamicSmemBytes = static_cast<std::size_t>(plan.shared_bytes()),
                                  .stream = stream,
                                  .attrs = &cluster,
                                  .numAttrs = plan.split > 1 ? 1U : 0U};
  auto k_tiles_per_cta = static_cast<int>(divide_up(weights.k_tiles(), plan.split));
  std::array<void*, 4> arguments{&x, &params, &plan, &k_tiles_per_cta};
  check_cuda(cudaLaunchKernelExC(&config, format.wgmma_kernel(params.x_type, plan.tokens),
                                 arguments.data()),
             "launching the wgmma kernel");
}

}  // namespace perclock::internal
