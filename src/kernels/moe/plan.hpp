#pragma once

// Which kernels run a layer, and in what tiles. A plan depends on the routing's shape alone.

#include <optional>
#include <string>

#include "kernels/moe/grouped.hpp"
#include "kernels/moe/image.hpp"

namespace perclock::internal::experts {

/// docs/reference/experts.md describes each.
enum class Variant : std::uint8_t { gemv, mma, wgmma };
constexpr auto names(Variant /*tag*/) {
  using enum Variant;
  return names_by_value<Variant>({{gemv, "gemv"}, {mma, "mma"}, {wgmma, "wgmma"}});
}

/// Empty for "auto".
std::optional<Variant> parse_variant(std::string_view text);

struct Gpu {
  int sms = 0;
  std::optional<WgmmaOccupancy> wgmma;  ///< on sm_90
};

/// Where each buffer lies in the workspace.
struct Offsets {
  std::size_t hidden = 0;
  std::size_t sorted = 0;  ///< the tokens; later, the slots' outputs
  std::size_t rows = 0;
  std::size_t groups = 0;
  std::size_t counters = 0;
  std::size_t bytes = 0;
};

struct Plan {
  Variant variant = Variant::gemv;
  std::string reason;
  int sms = 0;
  int tokens = 0;
  int top_k = 0;
  int chunk = 0;     ///< tokens that go through the kernels together
  int capacity = 0;  ///< of a group
  int groups = 0;    ///< the most that a chunk can have
  int rows = 0;      ///< likewise, of sorted activations

  std::array<int, 2> mma_warps{};  ///< by projection
  GemvGrid gemv;
  std::array<WgmmaPlan, 2> wgmma;

  Offsets offsets;
};

/// Throws InputError for a routing beyond the limits, or a variant that this GPU lacks.
Plan plan_layer(const Layout& layout, std::int64_t tokens, std::int64_t top_k, const Gpu& gpu,
                std::optional<Variant> forced = {});

std::string to_string(const Plan& plan);

}  // namespace perclock::internal::experts
