#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>

#include "tools/convert/plan.hpp"

namespace perclock::internal {

/// Of each layer that was quantized: the norm of its error over that of its weights.
using LayerErrors = std::map<std::string, double>;

/// Writes the shards, and their index if there are several. Floats pass through in pieces; only a
/// weight that is quantized or transposed in the source is held whole. `on_written` is given the
/// bytes of each piece, and may throw.
LayerErrors write_shards(const Checkpoint& checkpoint, const ConvertPlan& plan,
                         std::uint64_t shard_bytes, const std::filesystem::path& folder,
                         const std::function<void(std::uint64_t)>& on_written);

}  // namespace perclock::internal
