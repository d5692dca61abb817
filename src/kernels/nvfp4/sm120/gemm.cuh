#pragma once

// CUTLASS's block-scaled GEMM for SM120. Each tile shape has a file of its own, since it takes
// minutes and gigabytes to compile.

// clang-format off: CUTLASS's headers need this one first
#include <cute/tensor.hpp>
// clang-format on
#include <cutlass/gemm/device/gemm_universal_adapter.h>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#include <cutlass/util/packed_stride.hpp>
#include <string>

#include "base/cuda/runtime.hpp"
#include "kernels/nvfp4/native.hpp"

namespace perclock::internal::sm120 {

template <int M, int N, int K, class Schedule>
struct Gemm {
  using Tile = cute::Shape<cute::Int<M>, cute::Int<N>, cute::Int<K>>;
  using Cluster = cute::Shape<cute::_1, cute::_1, cute::_1>;  // GeForce has no multicast
  using Input = cutlass::nv_float4_t<cutlass::float_e2m1_t>;
  using Output = cutlass::bfloat16_t;
  using Rows = cutlass::layout::RowMajor;

  using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
      cutlass::arch::Sm120, cutlass::arch::OpClassBlockScaledTensorOp, Tile, Cluster,
      cutlass::epilogue::collective::EpilogueTileAuto, float, float, void, Rows, native_n_multiple,
      Output, Rows, native_n_multiple, cutlass::epilogue::collective::EpilogueScheduleAuto,
      cutlass::epilogue::fusion::LinCombPerColBias<Output, float, Output, void>>::CollectiveOp;

  using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
      cutlass::arch::Sm120, cutlass::arch::OpClassBlockScaledTensorOp, Input, Rows,
      native_k_multiple, Input, cutlass::layout::ColumnMajor, native_k_multiple, float, Tile,
      Cluster,
      cutlass::gemm::collective::StageCountAutoCarveout<sizeof(typename Epilogue::SharedStorage)>,
      Schedule>::CollectiveOp;

  // Before CUTLASS 4.4, the dynamic scheduler lacks a fence in the ping-pong kernel.
  using Kernel =
      cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue,
                                           cutlass::gemm::StaticPersistentScheduler>;

  static_assert(Kernel::SharedStorageSize <= 101'376, "an SM12x block has no more shared memory");
  // Those versions also do not align the scales in shared memory. These tile shapes happen to.
  static_assert(offsetof(typename Mainloop::TensorStorage, smem_SFA) % 128 == 0 &&
                offsetof(typename Mainloop::TensorStorage, smem_SFB) % 128 == 0);

  static Kernel::Arguments arguments_of(const NativeGemmParams& params) {
    using Codes = Input::DataType;
    using Scales = Input::ScaleFactorType;
    using Tiling = Mainloop::Sm1xxBlkScaledConfig;
    const auto m = static_cast<int>(params.x.rows);
    const auto n = static_cast<int>(params.weights.rows);
    const auto k = static_cast<int>(params.weights.columns);
    const auto shape = cute::make_shape(m, n, k, 1);
    const auto y_stride = cutlass::make_cute_packed_stride(typename Kernel::StrideD{}, {m, n, 1});
    typename Kernel::Arguments arguments{
        cutlass::gemm::GemmUniversalMode::kGemm,
        shape,
        {reinterpret_cast<const Codes*>(params.x.codes),
         cutlass::make_cute_packed_stride(typename Kernel::StrideA{}, {m, k, 1}),
         reinterpret_cast<const Codes*>(params.weights.codes),
         cutlass::make_cute_packed_stride(typename Kernel::StrideB{}, {n, k, 1}),
         reinterpret_cast<const Scales*>(params.x.scales), Tiling::tile_atom_to_shape_SFA(shape),
         reinterpret_cast<const Scales*>(params.weights.scales),
         Tiling::tile_atom_to_shape_SFB(shape)},
        {{}, nullptr, y_stride, static_cast<Output*>(params.y), y_stride}};
    arguments.epilogue.thread.alpha_ptr = params.alpha_beta;
    arguments.epilogue.thread.bias_ptr = static_cast<const Output*>(params.bias);
    arguments.hw_info.sm_count = device_attribute(cudaDevAttrMultiProcessorCount);
    return arguments;
  }

  static void launch(const NativeGemmParams& params, Stream stream) {
    using Adapter = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;
    const typename Kernel::Arguments arguments = arguments_of(params);
    cutlass::Status status = Adapter::can_implement(arguments);
    if (status == cutlass::Status::kSuccess)
      status = Adapter().run(arguments, params.workspace, stream);
    if (status != cutlass::Status::kSuccess)
      throw DeviceError(std::string("CUTLASS failed: ") + cutlass::cutlassGetStatusString(status));
  }
};

}  // namespace perclock::internal::sm120
