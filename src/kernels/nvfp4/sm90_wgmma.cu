// The kernel for Hopper. One thread keeps a ring of stages full through the copy engine. Warpgroups
// unpack their panels in registers, and multiply them with the tokens where those lie. The blocks
// of a cluster share K, and add their sums through shared memory in a fixed order: so the kernel
// needs no workspace, and gives the same bits every time.

#include "base/cuda/runtime.hpp"
#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/tensor_map.hpp"
#include "kernels/nvfp4/sm90_wgmma.hpp"
#include "kernels/nvfp4/unpack.cuh"
#include "kernels/ptx/bulk_copy.cuh"
#include "kernels/ptx/cluster.cuh"
#include "kernels/ptx/wgmma.cuh"

namespace perclock::internal {
namespace {

using namespace packed;
using cuda::std::array;

constexpr int box_columns = 64;  // 128 bytes, the widest that the copy engine swizzles
constexpr int box_steps = box_columns / step_columns;
constexpr int boxes = tile_columns / box_columns;

template <int Tokens>
constexpr int box_bytes = Tokens * box_columns * 2;

// The block's own barriers.
constexpr int barriers_ready = 0;
constexpr int stages_spent = 1;

// The start of a block's shared memory.
struct Header {
  array<std::uint64_t, WgmmaPlan::most_stages> full;
  array<std::uint64_t, WgmmaPlan::most_stages> empty;
  std::uint64_t delivered;
  array<ColumnFinish, std::size_t{panel_rows} * WgmmaPlan::most_panels(8)> finish;
};
static_assert(sizeof(Header) <= WgmmaPlan::header_bytes && WgmmaPlan::header_bytes % 1024 == 0);

// A block's part of the product, and its addresses in shared memory.
struct Block {
  WgmmaPlan plan;
  int rank;
  int first_token;
  int first_row;
  int first_depth;
  int depth;  // none or less, if the blocks before it have taken all
  std::uint32_t room;

  __device__ std::uint32_t full(int i) const { return room + int{offsetof(Header, full)} + 8 * i; }
  __device__ std::uint32_t empty(int i) const {
    return room + int{offsetof(Header, empty)} + 8 * i;
  }
  __device__ std::uint32_t delivered() const { return room + offsetof(Header, delivered); }
  __device__ int stage_offset(int i) const {
    return WgmmaPlan::header_bytes + i * plan.stage_bytes();
  }
};

// A place in the ring of stages.
struct Turn {
  int stage = 0;
  std::uint32_t parity = 0;

  __device__ void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1U;
  }
};

__device__ void init_barriers(const Block& block) {
  const WgmmaPlan& plan = block.plan;
#pragma unroll 1
  for (int stage = 0; stage < plan.stages; ++stage) {
    ptx::init_barrier(block.full(stage), 1);
    ptx::init_barrier(block.empty(stage), 32 * slab_tiles * plan.panels);
  }
  ptx::init_barrier(block.delivered(), 1);
  ptx::publish_barriers();
}

template <int Tokens>
__device__ void produce(const Product& product, const CUtensorMap* x, const Block& block) {
  // The last block may have fewer panels. The sums of the others are never stored.
  const int panels =
      min(block.plan.panels, product.weights.panels() - block.first_row / panel_rows);
  const std::size_t panel_bytes = product.weights.panel_bytes();
  const std::byte* slab = product.weights.tile(block.first_row, block.first_depth);
  Turn turn;
  for (int i = 0; i < block.depth; ++i, slab += slab_bytes, turn.advance(block.plan.stages)) {
    const std::uint32_t full = block.full(turn.stage);
    const std::uint32_t stage = block.room + block.stage_offset(turn.stage);
    if (i >= block.plan.stages) ptx::wait(block.empty(turn.stage), turn.parity ^ 1U);
    ptx::arrive_expecting(full, boxes * box_bytes<Tokens> + panels * slab_bytes);
#pragma unroll 1
    for (int panel = 0; panel < panels; ++panel)
      ptx::copy_bytes(stage + boxes * box_bytes<Tokens> + panel * slab_bytes,
                      slab + panel * panel_bytes, slab_bytes, full);
#pragma unroll
    for (int box = 0; box < boxes; ++box) {
      ptx::copy_box(stage + box * box_bytes<Tokens>, x,
                    (block.first_depth + i) * tile_columns + box * box_columns, block.first_token,
                    full);
    }
  }
}

template <int Tokens>
using Sums = array<float, Tokens / 2>;

// What a lane needs of its warp's tile for the steps of one box.
struct BoxShare {
  Words<box_steps> codes;
  Words<box_steps / 2> scales;
};

__device__ BoxShare load_share(std::uint32_t tile, int box) {
  const std::uint32_t lane = threadIdx.x % 32;
  return {ptx::load_matrices(tile + lane * 16 + box * box_steps * step_bytes),
          ptx::load_two_words(tile + lane / 4 * 16 + tile_code_bytes + box * 8)};
}

// Unpacks a batch of steps while the MMAs before them run, and starts theirs.
template <class Input, int Tokens, int Batch>
__device__ void multiply(Sums<Tokens>& sums, const BoxShare& share, std::uint64_t x, int first) {
  array<Words<4>, Batch> a;
#pragma unroll
  for (int i = 0; i < Batch; ++i)
    a[i] = unpack<Input>(share.codes[first + i], share.scales[(first + i) / 2], first + i);
  ptx::wgmma_fence();
#pragma unroll
  for (int i = 0; i < Batch; ++i)
    ptx::wgmma<Input>(sums, a[i], ptx::advance(x, (first + i) * step_columns * 2));
  ptx::wgmma_commit();
  ptx::wgmma_wait<1>();
}

template <class Input, int Tokens>
__device__ void consume(Sums<Tokens>& sums, const Block& block, int warp) {
  // With too few registers for two batches, ptxas would make each MMA wait for the last.
  constexpr int batch = Tokens == 256 ? 1 : box_steps;
  constexpr bool loads_ahead = Tokens <= 64;
  Turn turn;
  std::uint32_t last_empty = 0;
  for (int i = 0; i < block.depth; ++i, turn.advance(block.plan.stages)) {
    const std::uint32_t stage = block.room + block.stage_offset(turn.stage);
    const std::uint32_t tile = stage + boxes * box_bytes<Tokens> + warp * tile_bytes;
    const std::uint64_t x = ptx::describe_swizzled(stage);
    ptx::wait(block.full(turn.stage), turn.parity);
    array<BoxShare, boxes> shares{load_share(tile, 0)};
    if (loads_ahead) shares[1] = load_share(tile, 1);
#pragma unroll
    for (int step = 0; step < tile_steps; step += batch) {
      const int box = step / box_steps;
      if (!loads_ahead && step == box_steps) shares[1] = load_share(tile, 1);
      multiply<Input, Tokens, batch>(sums, shares[box], ptx::advance(x, box * box_bytes<Tokens>),
                                     step % box_steps);
      // Only now are the MMAs of the stage before known to be over. Every lane arrives,
      // which costs nothing, and without which racecheck cannot see that their reads are over too.
      if (step == 0 && i > 0) ptx::arrive(last_empty);
    }
    last_empty = block.empty(turn.stage);
  }
  ptx::wgmma_wait<0>();
  ptx::pin(sums);
}

template <int Tokens>
__device__ Fragment fragment_of(const Sums<Tokens>& sums, int octet) {
  return {sums[4 * octet], sums[4 * octet + 1], sums[4 * octet + 2], sums[4 * octet + 3]};
}

// Every warp calls it. An inbox of its own was ready from the start.
template <int Tokens>
__device__ void wait_for_inboxes() {
  if (!WgmmaPlan::has_own_inbox(Tokens)) {
    ptx::block_arrive_and_wait(stages_spent);
    ptx::cluster_arrive();
  }
  ptx::cluster_wait();
}

// The fragments of a block are dealt round the cluster. Each goes to the same lane of the same warp
// there, and an inbox holds them as [round][sender][lane].
template <int Tokens>
__device__ void exchange(const Sums<Tokens>& sums, const Block& block, int warp, std::byte* room,
                         const TileWriter& writer) {
  constexpr int octets = Tokens / 8;
  constexpr int fragment_bytes = WgmmaPlan::fragment_bytes;
  const int split = block.plan.split;
  const int first_owner = warp * octets % split;
  const int round_bytes = split * fragment_bytes;
  const int first_round =
      block.stage_offset(WgmmaPlan::has_own_inbox(Tokens) ? block.plan.stages : 0) +
      warp * octets / split * round_bytes + static_cast<int>(threadIdx.x % 32 * sizeof(Fragment));
  wait_for_inboxes<Tokens>();

  int owner = first_owner;
  int offset = first_round + block.rank * fragment_bytes;
#pragma unroll
  for (int octet = 0; octet < octets; ++octet) {
    const Fragment fragment = fragment_of<Tokens>(sums, octet);
    if (owner == block.rank) {
      *reinterpret_cast<float4*>(room + offset) = cuda::std::bit_cast<float4>(fragment);
    } else {
      ptx::send(owner, block.room + offset, fragment, block.delivered());
    }
    if (++owner < split) continue;
    owner = 0;
    offset += round_bytes;
  }

  // Every warp waits, since a block's shared memory must outlive what is sent to it.
  ptx::wait(block.delivered(), 0);
  offset = first_round;
  for (int octet = block.rank - first_owner; octet < octets;
       octet += split, offset += round_bytes) {
    if (octet >= 0)
      writer.write(octet, add_up(reinterpret_cast<const float4*>(room + offset), split, 32));
  }
}

template <int Tokens>
__device__ void run_producer(const Product& product, const CUtensorMap* x, const Block& block) {
  const int split = block.plan.split;
  if (ptx::is_elected()) {
    ptx::prefetch_map(x);
    init_barriers(block);
  }
  __syncwarp();
  ptx::block_arrive(barriers_ready);
  if (split > 1 && WgmmaPlan::has_own_inbox(Tokens)) ptx::cluster_arrive();
  if (ptx::is_elected()) {
    produce<Tokens>(product, x, block);
    const int owned = (block.plan.fragments() - block.rank + split - 1) / split;
    ptx::arrive_expecting(block.delivered(), owned * (split - 1) * WgmmaPlan::fragment_bytes);
  }
  __syncwarp();
  if (split > 1) wait_for_inboxes<Tokens>();
}

template <class Input, int Tokens>
__device__ void run_consumer(const Product& product, const Block& block, int warp,
                             std::byte* room) {
  const int lane = static_cast<int>(threadIdx.x % 32);
  const int row = block.first_row + warp * tile_rows;
  // DRAM can start before the barriers are ready.
  if (row < product.weights.rows && block.depth > 0)
    ptx::prefetch_lines(product.weights.tile(row, block.first_depth), tile_bytes);
  if (WgmmaPlan::has_own_inbox(Tokens) && block.plan.split > 1) ptx::cluster_arrive();
  ColumnFinish* const finish = reinterpret_cast<Header*>(room)->finish.data() +
                               static_cast<std::ptrdiff_t>(warp) * tile_rows;
  if (lane < tile_rows) finish[lane] = fetch_finish(product, row + lane);
  __syncwarp();
  ptx::block_arrive_and_wait(barriers_ready);

  Sums<Tokens> sums{};
  consume<Input, Tokens>(sums, block, warp);
  const TileWriter writer(product, block.first_token, row, finish);
  if (block.plan.split > 1) {
    exchange<Tokens>(sums, block, warp, room, writer);
    return;
  }
#pragma unroll
  for (int octet = 0; octet < Tokens / 8; ++octet)
    writer.write(octet, fragment_of<Tokens>(sums, octet));
}

template <class Input, int Tokens>
__global__ __launch_bounds__(128 * WgmmaPlan::most_panels(Tokens) + 32,
                             1) void wgmma_kernel(const __grid_constant__ CUtensorMap x,
                                                  Product product, WgmmaPlan plan, int depth_each) {
  extern __shared__ __align__(1024) std::byte room[];  // NOLINT(modernize-avoid-c-arrays)
  const int rank = static_cast<int>(blockIdx.x);
  const Block block{.plan = {Tokens, plan.panels, plan.split, plan.stages},
                    .rank = rank,
                    .first_token = static_cast<int>(blockIdx.y) * Tokens,
                    .first_row = static_cast<int>(blockIdx.z) * plan.panels * panel_rows,
                    .first_depth = rank * depth_each,
                    .depth = min(depth_each, product.weights.depth() - rank * depth_each),
                    .room = ptx::kept_shared_address(room)};
  const int warp = __shfl_sync(~0U, static_cast<int>(threadIdx.x / 32), 0);  // known to be uniform
  if (warp == slab_tiles * plan.panels) {
    run_producer<Tokens>(product, &x, block);
  } else {
    run_consumer<Input, Tokens>(product, block, warp, room);
  }
}

template <class Input>
auto kernel_of(int tokens) {
  switch (tokens) {
    case 8: return wgmma_kernel<Input, 8>;
    case 16: return wgmma_kernel<Input, 16>;
    case 32: return wgmma_kernel<Input, 32>;
    case 64: return wgmma_kernel<Input, 64>;
    case 128: return wgmma_kernel<Input, 128>;
    default: return wgmma_kernel<Input, 256>;
  }
}

auto kernel_for(DType type, int tokens) {
  return type == DType::f16 ? kernel_of<__half>(tokens) : kernel_of<__nv_bfloat16>(tokens);
}

cudaLaunchAttribute cluster_of(unsigned blocks) {
  cudaLaunchAttribute attribute{};
  attribute.id = cudaLaunchAttributeClusterDimension;
  attribute.val.clusterDim = {blocks, 1, 1};
  return attribute;
}

int count_clusters(unsigned split, std::size_t shared_bytes) {
  cudaLaunchAttribute cluster = cluster_of(split);
  const cudaLaunchConfig_t config{
      split, static_cast<unsigned>(WgmmaPlan{}.threads()), shared_bytes, nullptr, &cluster, 1};
  int count = 0;
  check_cuda(cudaOccupancyMaxActiveClusters(&count, kernel_for(DType::bf16, 8), &config),
             "counting the GPU's clusters");
  return count;
}

}  // namespace

WgmmaCapacity load_wgmma_kernels() {
  WgmmaCapacity capacity{device_attribute(cudaDevAttrMultiProcessorCount),
                         device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor)};
  for (std::size_t i = 0; i < capacity.registers.size(); ++i) {
    for (const DType type : {DType::bf16, DType::f16}) {
      const auto kernel = kernel_for(type, WgmmaPlan::token_counts.at(i));
      cudaFuncAttributes attributes{};
      check_cuda(cudaFuncGetAttributes(&attributes, kernel), "loading the wgmma kernel");
      check_cuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                      capacity.shared_bytes(1)),
                 "loading the wgmma kernel");
      capacity.registers.at(i) = std::max(capacity.registers.at(i), attributes.numRegs);
    }
  }
  for (int blocks = 1; blocks <= WgmmaCapacity::most_blocks_per_sm; ++blocks) {
    for (int split = 1; split <= WgmmaPlan::most_split; ++split)
      capacity.clusters.at(blocks - 1).at(split - 1) =
          count_clusters(split, capacity.shared_bytes(blocks));
  }
  return capacity;
}

void launch_wgmma(const Product& product, const WgmmaPlan& plan, Stream stream) {
  const Weights& weights = product.weights;
  const CUtensorMap x = map_swizzled_boxes(product.x, product.tokens, weights.columns,
                                           product.x_stride, plan.tokens, box_columns);
  cudaLaunchAttribute cluster = cluster_of(plan.split);
  const cudaLaunchConfig_t config{
      .gridDim = dim3(plan.split, divide_up(product.tokens, plan.tokens),
                      divide_up(weights.panels(), plan.panels)),
      .blockDim = dim3(plan.threads()),
      .dynamicSmemBytes = static_cast<std::size_t>(plan.shared_bytes()),
      .stream = stream,
      .attrs = &cluster,
      .numAttrs = plan.split > 1 ? 1U : 0U};
  check_cuda(cudaLaunchKernelEx(&config, kernel_for(product.x_type, plan.tokens), x, product, plan,
                                static_cast<int>(divide_up(weights.depth(), plan.split))),
             "launching the wgmma kernel");
}

}  // namespace perclock::internal
