#pragma once

// The kernels before and after the grouped GEMMs.

#include "kernels/moe/params.hpp"

namespace perclock::internal::experts {

struct SortParams {
  Routing routing;
  Rows x;
  Rows sorted;
  Rows hidden;          ///< whose padding is cleared
  int capacity = 0;     ///< of a group; a multiple of 8
  int* rows = nullptr;  ///< of each slot; −1 if it is skipped
  Group* groups = nullptr;
  GroupCounters* counters = nullptr;
};

/// Sorts the slots by expert, copies their tokens, and cuts each expert's rows into groups.
void launch_sort(const SortParams& params, int sms, Stream stream);

struct CombineParams {
  Routing routing;
  const int* rows = nullptr;  ///< null if the slots are not sorted
  Rows outputs;               ///< of the slots
  Rows y;
  DType type = DType::bf16;
};

/// Adds up each token's slots, in their order.
void launch_combine(const CombineParams& params, Stream stream);

}  // namespace perclock::internal::experts
