#pragma once

#include "formats/lossless/layout.hpp"
#include "kernels/gemm/sm90_wgmma.hpp"

namespace perclock::internal::lossless {

/// For coded weights of that kind. Its kernels take `GemmParams<Weights>`.
const WgmmaFormat& wgmma_format(Kind kind);

}  // namespace perclock::internal::lossless
