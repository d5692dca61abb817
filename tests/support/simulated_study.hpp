#pragma once

#include <functional>
#include <string>
#include <vector>

#include "bench/run/study_runner.hpp"
#include "support/runs.hpp"

namespace perclock::internal {

struct FakeCase {
  KernelModel model;
  std::optional<double> flops;
  bool is_wrong = false;  ///< it writes its output only once
};

/// A case's kernel, by its name. It may throw, as a case that cannot be built does.
using KernelOf = std::function<FakeCase(const std::string& name)>;

/// A study of one design, whose groups run through the real engine on a fake GPU.
StudyRequest simulated_study(Job job, Device& gpu, std::vector<Axis> axes, KernelOf kernel_of,
                             const Settings& settings = {});

/// "0", "1" and so on.
std::vector<std::string> numbers(int count);

/// For each group, the names of its cases, joined by spaces.
std::vector<std::string> members_of(const Study& study);

}  // namespace perclock::internal
