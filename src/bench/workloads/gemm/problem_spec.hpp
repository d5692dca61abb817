#pragma once

// The keys that all kinds of GEMM share.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "bench/workloads/gemm/problem.hpp"
#include "bench/workloads/spec.hpp"

namespace perclock::internal {

/// Without a shape, files give the extents that they can, and `usual_shape` the others.
GemmProblem read_problem(const Spec& spec, std::pair<DType, Scaling> type,
                         std::string_view usual_shape, std::uint64_t groups = 1);

/// Throws InputError if an operand's file does not fit the shape.
void check_files(const GemmProblem& problem);

std::string shape_text(const Shape& shape);

/// As a `gemm` spells it.
std::vector<std::string> terms_of(const GemmProblem& problem);

}  // namespace perclock::internal
