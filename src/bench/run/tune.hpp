#pragma once

// A tuning screens all its candidates interleaved, decides among the best sustained, because a
// kernel's power moves its clock, and confirms the winner on measurements that did not choose it.

#include "bench/run/study_runner.hpp"

namespace perclock::internal {

/// A lone `gemm` with nothing to vary stands for all the algorithms that cuBLASLt ranks for it,
/// and a lone `nvfp4` for its variants.
Experiment plan_screening(const StudyRequest& request, Design design);

/// The experiment that follows those finished, if one does, and the notes on it.
Study next_stage(const StudyRequest& request, const Study& so_far);

}  // namespace perclock::internal
