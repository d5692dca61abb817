#pragma once

// The epilogues of the grouped GEMMs. A tile's rows alternate between gate and up, so a lane holds
// both for its column of the activation.

#include <numbers>
#include <type_traits>

#include "kernels/gemm/epilogue.cuh"
#include "kernels/moe/params.hpp"
#include "kernels/ptx/bits.cuh"
#include "kernels/ptx/mma.cuh"

namespace perclock::internal::experts {

template <class Input>
constexpr DType dtype_of = std::is_same_v<Input, __half> ? DType::f16 : DType::bf16;

/// For a lane's two rows of a weight tile. Only `of_lane` waits for the loads.
class ExpertScales {
 public:
  template <class Weights>
  __device__ ExpertScales(const Stack<Weights>& stack, int expert, int first_row) {
    const int row =
        min(first_row + static_cast<int>(threadIdx.x % 32 / 4 * 2), stack.first.rows - 2);
    const std::byte* const at = stack.of(expert).data + row * sizeof(float);
    if (!stack.is_lossless || stack.scales != 0) scales_ = ptx::ld_global_v2(at + stack.scales);
    if (stack.biases != 0) biases_ = ptx::ld_global_v2(at + stack.biases);
  }

  template <class Weights>
  __device__ RowScales of_lane(const Stack<Weights>& stack) const {
    const auto of_row = [&](int i) {
      return ScaleBias{__uint_as_float(scales_[i]) * stack.first.divisor(),
                       __uint_as_float(biases_[i])};
    };
    return {of_row(0), of_row(1)};
  }

 private:
  static constexpr std::uint32_t one = 0x3F800000;

  ptx::Words<2> scales_{one, one};
  ptx::Words<2> biases_{};
};

__device__ inline AccFrag scaled(const AccFrag& acc, const RowScales& rows) {
  const auto at = [&](int i) { return fmaf(acc[i], rows[i / 2].scale, rows[i / 2].bias); };
  return {at(0), at(1), at(2), at(3)};
}

/// A NaN stays one, in the clamps too.
template <bool UsesErf>
__device__ float gated(float gate, float up, const ActivationParams& params) {
  gate = ptx::min_nan(gate, params.limit);
  up = ptx::max_nan(ptx::min_nan(up, params.limit), -params.limit) + params.shift;
  if (UsesErf) return 0.5F * gate * (1 + erff(gate * (std::numbers::sqrt2_v<float> / 2))) * up;
  const float z = gate * fmaf(params.cubic * gate, gate, params.alpha);
  return __fdividef(gate, 1 + __expf(-z)) * up;
}

/// Writes a group's results for one weight tile, which a whole warp holds.
template <class Input, class Weights = packed::Weights>
class GroupWriter {
 public:
  __device__ GroupWriter(const GroupedGemm<Weights>& gemm, const Group& group, int first_row,
                         const RowScales& scales)
      : gemm_(gemm), group_(group), first_row_(first_row), scales_(scales) {}

  /// `fragment(i)` gives the accumulators of the eight tokens from 8 × i on.
  template <int BFrags, bool IsSwizzled, class Fragment>
  __device__ void write(const Fragment& fragment) const {
    if (first_row_ >= gemm_.weights.first.rows) return;
    Rows out = gemm_.out;
    out.is_swizzled = IsSwizzled;
    if (!gemm_.activates) {
      write_plain<BFrags>(fragment);
    } else if (!gemm_.activation.is_gated()) {
      write_relu2<BFrags>(fragment, out);
    } else if (gemm_.activation.kind == Activation::gelu) {
      write_gated<BFrags, true>(fragment, out);
    } else {
      write_gated<BFrags, false>(fragment, out);
    }
  }

 private:
  __device__ static int lane() { return static_cast<int>(threadIdx.x % 32); }

  // It branches seldom, so that the latencies of several fragments overlap.
  template <int BFrags, class Action>
  __device__ void for_each_fragment(const Action& action) const {
#pragma unroll
    for (int b_frag = 0; b_frag < BFrags; ++b_frag) {
      const bool may_end = b_frag % 4 == 0 || (BFrags <= 8 && b_frag <= 2);
      if (b_frag > 0 && may_end && 8 * b_frag >= group_.count) return;
      action(b_frag);
    }
  }

  // From two tokens of a row in each lane, to two rows of a token.
  __device__ static std::uint32_t transposed(float first, float second) {
    return ptx::movmatrix_trans(round_pair(first, second, dtype_of<Input>));
  }

  template <int BFrags, class Fragment>
  __device__ void write_plain(const Fragment& fragment) const {
    GemmParams<DequantizedWeights> params;
    params.weights.rows = gemm_.out.columns / 2 * 2;  // it is even, which saves the writer work
    params.tokens = group_.first + group_.count;
    params.y = gemm_.out.data;
    params.y_type = dtype_of<Input>;
    const TileWriter writer(params, group_.first, first_row_, scales_);
    for_each_fragment<BFrags>([&](int b_frag) { writer.write(b_frag, fragment(b_frag)); });
  }

  template <int BFrags, bool UsesErf, class Fragment>
  __device__ void write_gated(const Fragment& fragment, const Rows& out) const {
    std::uint16_t* const to = out.at(group_.first + lane() / 4, first_row_ / 2 + lane() % 4 * 2);
    for_each_fragment<BFrags>([&](int b_frag) {
      const AccFrag sums = scaled(fragment(b_frag), scales_);
      const std::uint32_t pair = transposed(gated<UsesErf>(sums[0], sums[2], gemm_.activation),
                                            gated<UsesErf>(sums[1], sums[3], gemm_.activation));
      ptx::st_global_pair(to + std::int64_t{8} * b_frag * out.row_stride(), pair,
                          8 * b_frag + lane() / 4 < group_.count, false, false);
    });
  }

  template <int BFrags, class Fragment>
  __device__ void write_relu2(const Fragment& fragment, const Rows& out) const {
    std::uint16_t* const to = out.at(group_.first + lane() / 4, first_row_ + lane() % 4 * 4);
    for_each_fragment<BFrags>([&](int b_frag) {
      AccFrag sums = scaled(fragment(b_frag), scales_);
#pragma unroll
      for (float& each : sums) each = ptx::max_nan(each, 0) * ptx::max_nan(each, 0);
      const std::uint32_t even = transposed(sums[0], sums[1]);
      const std::uint32_t odd = transposed(sums[2], sums[3]);
      if (8 * b_frag + lane() / 4 < group_.count) {
        *reinterpret_cast<uint2*>(to + std::int64_t{8} * b_frag * out.row_stride()) = {
            __byte_perm(even, odd, 0x5410), __byte_perm(even, odd, 0x7632)};
      }
    });
  }

  const GroupedGemm<Weights>& gemm_;
  Group group_;
  int first_row_;
  RowScales scales_;
};

/// For a block that multiplies 32 rows on mma.sync, and whose warps have left their accumulators in
/// `partials`, as [warp][fragment][lane].
template <class Input, int BFrags, class Weights>
__device__ void reduce_and_write(const GroupedGemm<Weights>& gemm, const Group& group,
                                 int first_row, const float4* partials) {
  constexpr int fragments = 2 * BFrags;
  const auto lane = static_cast<int>(threadIdx.x % 32);
  const auto warps = static_cast<int>(blockDim.x / 32);
  for (auto i = static_cast<int>(threadIdx.x / 32); i < fragments; i += warps) {
    const int row = first_row + i / BFrags * packed::tile_rows;
    const int skipped = i % BFrags * 8;
    const ExpertScales scales(gemm.weights, group.expert, row);
    const AccFrag sums = reduce_partials(&partials[i * 32 + lane], warps, fragments * 32);
    GroupWriter<Input, Weights>(gemm, {group.expert, group.first + skipped, group.count - skipped},
                                row, scales.of_lane(gemm.weights))
        .template write<1, false>([&](int /*b_frag*/) { return sums; });
  }
}

}  // namespace perclock::internal::experts
