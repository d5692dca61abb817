#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kernels/fp4/kind.hpp"

namespace perclock::internal {

/// The ways to compute `linear` on FP4 weights. docs/reference/kernels.md describes each.
enum class Variant : std::uint8_t {
  mma,
  wgmma,
  wgmma64,  ///< this and the next four fix the weight rows per block
  wgmma128,
  wgmma192,
  wgmma256,
  wgmma320,
  expand,  ///< dequantizes the weights into the workspace, and calls cuBLASLt
  fma,     ///< in FP64 and slow, for MXFP4 with any scales
  cublaslt,
  sm120_pingpong,
  sm120_cooperative,
  sm120_wide,  ///< the cooperative schedule, with a 128×256 tile
};
constexpr auto names(Variant /*tag*/) {
  using enum Variant;
  return names_by_value<Variant>({{mma, "mma"},
                                  {wgmma, "wgmma"},
                                  {wgmma64, "wgmma64"},
                                  {wgmma128, "wgmma128"},
                                  {wgmma192, "wgmma192"},
                                  {wgmma256, "wgmma256"},
                                  {wgmma320, "wgmma320"},
                                  {expand, "expand"},
                                  {fma, "fma"},
                                  {cublaslt, "cublaslt"},
                                  {sm120_pingpong, "sm120_pingpong"},
                                  {sm120_cooperative, "sm120_cooperative"},
                                  {sm120_wide, "sm120_wide"}});
}
inline constexpr std::size_t variant_count = names(Variant{}).size();

/// Empty for "auto".
inline std::optional<Variant> parse_variant(std::string_view text) {
  return parse_name_or_auto<Variant>("variant", text);
}

constexpr bool is_wgmma(Variant variant) {
  return variant >= Variant::wgmma && variant <= Variant::wgmma320;
}

/// Whether it runs on FP4 tensor cores. The other variants are *portable*.
constexpr bool is_native(Variant variant) { return variant >= Variant::cublaslt; }

/// Everything that dispatch depends on, for y (m×n) = x (m×k) · weightsᵀ.
struct LinearProblem {
  static constexpr std::int64_t largest_extent = std::int64_t{1} << 20U;

  int m = 0;
  int n = 0;
  int k = 0;
  DType x_type = DType::bf16;  ///< bf16, f16, or e2m1 for NVFP4
  DType y_type = DType::bf16;
  bool has_column_scales = false;  ///< the weights' global scales are not all equal
  bool has_bias = false;
  bool keeps_native = true;  ///< the weights may have a copy for FP4 tensor cores
  Fp4Kind kind = Fp4Kind::nvfp4;
  bool has_wide_scales = false;  ///< the 16-bit type of the MMA cannot hold the weights
  bool has_workspace = true;     ///< for stream-K

  bool is_w4a4() const { return x_type == DType::e2m1; }
  auto operator<=>(const LinearProblem&) const = default;
};

}  // namespace perclock::internal
