#include "kernels/gemm/sm90_wgmma.cuh"
#include "kernels/lossless/block_format.cuh"
#include "kernels/lossless/wgmma.hpp"

namespace perclock::internal::lossless {
namespace {

template <Kind Of, int... Tokens>
const void* wgmma_kernel_for(DType x_type, int tokens) {
  using wgmma_loop::kernel_among;
  if (x_type == DType::bf16) return kernel_among<FormatOf<Of>, __nv_bfloat16, Tokens...>(tokens);
  if constexpr (Of != Kind::bf16) return kernel_among<FormatOf<Of>, __half, Tokens...>(tokens);
  return nullptr;
}

template <Kind Of, int... Tokens>
WgmmaFormat format_with(double decode_cycles) {
  using Format = FormatOf<Of>;
  return {{.tile_bytes = Format::tile_bytes,
           .boxes = Format::boxes,
           .scratch_bytes = Format::scratch_bytes},
          {Tokens...},
          wgmma_kernel_for<Of, Tokens...>,
          decode_cycles,
          0.3,
          96};
}

// The steps are small, so that one more token never costs much. TMA is also slow to fill rows
// that lie beyond x.
template <Kind Of>
WgmmaFormat format_of_kind() {
  return format_with<Of, 32, 48, 64, 96, 112, 128, 144, 160, 192, 224, 256>(28);
}

}  // namespace

const WgmmaFormat& wgmma_format(Kind kind) {
  // Block scales leave three warpgroups too few registers for 192 tokens.
  static const std::array formats{
      format_of_kind<Kind::bf16>(), format_of_kind<Kind::fp8>(),
      format_with<Kind::fp8_block, 32, 48, 64, 96, 128, 160, 224, 256>(31)};
  return formats.at(static_cast<std::size_t>(kind));
}

}  // namespace perclock::internal::lossless
