#include <algorithm>

#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/launch.hpp"
#include "kernels/gemm/schedule.hpp"
#include "kernels/moe/permute.hpp"
#include "kernels/moe/routing.cuh"
#include "kernels/ptx/grid.cuh"

namespace perclock::internal::experts {
namespace {

using cuda::std::array;

constexpr int vector_columns = 8;  // 16 bytes

// Where an expert's rows and groups start.
struct Starts {
  int row;
  int group;
};

__device__ Starts inclusive_warp_scan(Starts sums) {
#pragma unroll
  for (unsigned apart = 1; apart < 32; apart *= 2) {
    const Starts below{__shfl_up_sync(~0U, sums.row, apart),
                       __shfl_up_sync(~0U, sums.group, apart)};
    if (threadIdx.x % 32 >= apart) sums = {sums.row + below.row, sums.group + below.group};
  }
  return sums;
}

__device__ Starts exclusive_block_scan(const Starts& own) {
  __shared__ array<Starts, 32> warp_totals;
  const unsigned lane = threadIdx.x % 32;
  const unsigned warp = threadIdx.x / 32;
  const Starts sums = inclusive_warp_scan(own);
  if (lane == 31) warp_totals[warp] = sums;
  __syncthreads();
  const Starts lower = lane < warp ? warp_totals[lane] : Starts{};
  const auto total = [](int value) { return static_cast<int>(__reduce_add_sync(~0U, value)); };
  return {sums.row - own.row + total(lower.row), sums.group - own.group + total(lower.group)};
}

// Equal groups waste less than full ones and a rest, since each dequantizes all of the weights.
__device__ void write_groups(Group* to, int groups, int expert, int first, int count) {
  for (; groups > 0; --groups) {
    const int rows = min(ceil_div(count, groups * Rows::swizzle_rows) * Rows::swizzle_rows, count);
    *to++ = {expert, first, rows};
    first += rows;
    count -= rows;
  }
}

__device__ void copy_tokens(const SortParams& params, int first_token, int tokens) {
  const int top_k = params.routing.top_k;
  const int vectors = params.sorted.padded_columns() / vector_columns;
  for (auto i = static_cast<int>(threadIdx.x); i < tokens * vectors;
       i += static_cast<int>(blockDim.x)) {
    const int token = first_token + i / vectors;
    const int column = i % vectors * vector_columns;
    const uint4 values =
        column < params.x.columns ? *reinterpret_cast<uint4*>(params.x.at(token, column)) : uint4{};
#pragma unroll 4
    for (int k = 0; k < top_k; ++k) {
      const int row = params.rows[token * top_k + k];
      if (row >= 0) *reinterpret_cast<uint4*>(params.sorted.at(row, column)) = values;
    }
  }
}

// Each block counts all the slots, which is quicker than a second launch, and then places its own
// tokens. The order of an expert's rows varies from run to run, but no value depends on it.
__global__ __launch_bounds__(max_experts) void sort_kernel(
    const __grid_constant__ SortParams params, int block_tokens) {
  __shared__ array<int, max_experts> before;  // slots of lower blocks; later, the next free row
  __shared__ array<int, max_experts> others;
  ptx::launch_next_grid();
  const Routing& routing = params.routing;
  const auto thread = static_cast<int>(threadIdx.x);
  const auto threads = static_cast<int>(blockDim.x);
  const int first_token = static_cast<int>(blockIdx.x) * block_tokens;
  const int tokens = min(block_tokens, routing.tokens - first_token);
  const int first_slot = first_token * routing.top_k;
  if (thread * 64 < params.x.columns) ptx::prefetch_l1(params.x.at(first_token, thread * 64));
  before[thread] = others[thread] = 0;
  __syncthreads();

#pragma unroll 8
  for (int slot = thread; slot < routing.tokens * routing.top_k; slot += threads) {
    const int expert = expert_of(routing, slot);
    if (expert >= 0) atomicAdd(slot < first_slot ? &before[expert] : &others[expert], 1);
  }
  __syncthreads();

  const int count = before[thread] + others[thread];
  const int groups = ceil_div(count, params.capacity);
  const Starts starts =
      exclusive_block_scan({ceil_div(count, Rows::swizzle_rows) * Rows::swizzle_rows, groups});
  before[thread] += starts.row;
  if (blockIdx.x == 0) {
    write_groups(params.groups + starts.group, groups, thread, starts.row, count);
    if (thread == threads - 1) *params.counters = {starts.group + groups, 0, 0};
  }
  __syncthreads();

  for (int slot = first_slot + thread; slot < first_slot + tokens * routing.top_k;
       slot += threads) {
    const int expert = expert_of(routing, slot);
    const int row = expert >= 0 ? atomicAdd(&before[expert], 1) : -1;
    params.rows[slot] = row;
    for (int column = params.hidden.columns; row >= 0 && column < params.hidden.padded_columns();
         column += vector_columns)
      *reinterpret_cast<uint4*>(params.hidden.at(row, column)) = {};
  }
  __syncthreads();
  copy_tokens(params, first_token, tokens);
}

constexpr int combine_threads = 128;

// Negative for a slot without an expert.
template <bool IsSorted>
__device__ int row_of(const CombineParams& params, int slot) {
  // The sort had ended before the last GEMM began, but L1 may hold what it read.
  if constexpr (IsSorted) return __ldcg(params.rows + slot);
  return expert_of(params.routing, slot) < 0 ? -1 : slot;
}

// A thread takes 16 bytes of a token.
template <bool IsSorted>
__global__ __launch_bounds__(combine_threads) void combine_kernel(
    const __grid_constant__ CombineParams params) {
  constexpr int at_once = 8;
  const Routing& routing = params.routing;
  const auto token = static_cast<int>(blockIdx.y);
  const auto column = static_cast<int>(blockIdx.x * combine_threads + threadIdx.x) * vector_columns;
  const bool is_inside = column < params.y.columns;
  ptx::launch_next_grid();

  array<float, vector_columns> sums{};
  for (int first = 0; first < routing.top_k; first += at_once) {
    array<int, at_once> rows{};
    array<float, at_once> weights{};
#pragma unroll
    for (int k = 0; k < at_once; ++k) {
      const int slot = token * routing.top_k + min(first + k, routing.top_k - 1);
      rows[k] = row_of<IsSorted>(params, slot);
      weights[k] = weight_of(routing, slot);
      if (first + k >= routing.top_k || !is_inside) rows[k] = -1;
    }
    ptx::wait_for_previous_grid();
    array<ptx::Words<4>, at_once> outputs{};
#pragma unroll
    for (int k = 0; k < at_once; ++k) {
      if (rows[k] >= 0)
        outputs[k] =
            ptx::ld_global_v4(params.outputs.data + rows[k] * params.outputs.stride + column);
    }
#pragma unroll
    for (int k = 0; k < at_once; ++k) {
      if (rows[k] < 0) continue;
#pragma unroll
      for (int i = 0; i < vector_columns; ++i)
        sums[i] =
            fmaf(weights[k], float_of(outputs[k][i / 2] >> (i % 2 * 16), params.type), sums[i]);
    }
  }
  const auto pair = [&](int i) { return round_pair(sums[i], sums[i + 1], params.type); };
  if (is_inside) {
    *reinterpret_cast<uint4*>(params.y.data + token * params.y.stride + column) = {
        pair(0), pair(2), pair(4), pair(6)};
  }
}

}  // namespace

void launch_sort(const SortParams& params, int sms, Stream stream) {
  const Routing& routing = params.routing;
  int block_tokens = ceil_div(routing.tokens, sms);
  const int work = std::max({routing.experts, routing.tokens * routing.top_k / 4,
                             block_tokens * params.sorted.padded_columns() / vector_columns});
  std::array<void*, 2> arguments{const_cast<SortParams*>(&params), &block_tokens};
  launch_gemm({.what = "sorting tokens by expert",
               .kernel = reinterpret_cast<const void*>(sort_kernel),
               .blocks = dim3(ceil_div(routing.tokens, block_tokens)),
               .threads = std::min(ceil_div(work, 32) * 32, max_experts)},
              arguments, /*dependent=*/false, stream);
}

void launch_combine(const CombineParams& params, Stream stream) {
  void* argument = const_cast<CombineParams*>(&params);
  launch_gemm({.what = "combining the experts' outputs",
               .kernel = reinterpret_cast<const void*>(
                   params.rows != nullptr ? combine_kernel<true> : combine_kernel<false>),
               .blocks = dim3(ceil_div(params.y.columns, combine_threads * vector_columns),
                              params.routing.tokens),
               .threads = combine_threads},
              {&argument, 1}, /*dependent=*/true, stream);
}

}  // namespace perclock::internal::experts
