#pragma once

#include "base/known.hpp"
#include "formats/weights.hpp"

namespace perclock::internal {

/// The weight whose codes these are, or all that keeps it from being known. Damage in a known
/// format is a fault of the weight instead. `expects_scales` is whether FP8 without a scale is
/// damage, and not a plain cast.
Known<Weight> assemble_weight(const Checkpoint& checkpoint, const StoredTensor& codes,
                              const StatedLayout& stated, bool expects_scales);

}  // namespace perclock::internal
