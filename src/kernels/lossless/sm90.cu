#include "kernels/gemm/sm90_wgmma.cuh"
#include "kernels/lossless/format.cuh"
#include "kernels/lossless/wgmma.hpp"

namespace perclock::internal::lossless {
namespace {

template <DType Type, int... Tokens>
const void* wgmma_kernel_for(DType x_type, int tokens) {
  using wgmma_loop::kernel_among;
  if (x_type == DType::bf16)
    return kernel_among<CodedFormat<Type>, __nv_bfloat16, Tokens...>(tokens);
  if constexpr (Type == DType::e4m3)
    return kernel_among<CodedFormat<Type>, __half, Tokens...>(tokens);
  return nullptr;
}

template <DType Type, int... Tokens>
WgmmaFormat format_with() {
  using Format = CodedFormat<Type>;
  return {{.tile_bytes = Format::tile_bytes,
           .boxes = Format::boxes,
           .scratch_bytes = Format::scratch_bytes},
          {Tokens...},
          wgmma_kernel_for<Type, Tokens...>,
          28,
          0.3,
          96};
}

// The steps are small, so that one more token never costs much.
template <DType Type>
WgmmaFormat format_of_type() {
  return format_with<Type, 32, 48, 64, 96, 128, 144, 160, 192, 224, 256>();
}

}  // namespace

WgmmaFormat wgmma_format(DType type) {
  return type == DType::bf16 ? format_of_type<DType::bf16>() : format_of_type<DType::e4m3>();
}

const void* wgmma_kernel(DType type, DType x_type, int tokens) {
  static const std::array kernels{wgmma_format(DType::bf16).kernel,
                                  wgmma_format(DType::e4m3).kernel};
  return kernels.at(type == DType::bf16 ? 0 : 1)(x_type, tokens);
}

}  // namespace perclock::internal::lossless
