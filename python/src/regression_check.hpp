#pragma once

#include <nanobind/nanobind.h>

#include <exception>

#include "bench/model/study.hpp"

namespace perclock::internal {

struct Outcome {
  Study study;
  std::exception_ptr failure;
};

/// What the pytest plug-in needs: an Outcome that gathers others, and the regression check.
void bind_regression_check(nanobind::module_& module, nanobind::class_<Outcome>& outcome);

}  // namespace perclock::internal
