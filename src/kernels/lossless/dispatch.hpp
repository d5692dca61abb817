#pragma once

// Which variant runs a product on lossless weights, and why. These are pure functions.

#include <optional>
#include <string>

#include "base/names.hpp"
#include "formats/lossless/layout.hpp"

namespace perclock::internal::lossless {

enum class Variant : std::uint8_t {
  mma,
  wgmma,
  expand,  ///< unpacks the weights into the workspace, and calls cuBLASLt
};
constexpr auto names(Variant /*tag*/) {
  using enum Variant;
  return names_by_value<Variant>({{mma, "mma"}, {wgmma, "wgmma"}, {expand, "expand"}});
}

struct Problem {
  int m = 0;
  bool is_coded = false;
  bool is_aligned = false;  ///< K and the stride of x are multiples of 8
  bool has_wgmma = false;
  bool is_small = false;  ///< few weights, in enough panels to occupy most SMs
  bool has_block_scales = false;
};

struct Decision {
  Variant variant = Variant::mma;
  const char* reason = "";
};

/// Throws InputError if the `forced` variant cannot run the problem.
Decision dispatch(const Problem& problem, std::optional<Variant> forced);

}  // namespace perclock::internal::lossless
