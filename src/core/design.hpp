#pragma once

// An experiment as the user writes it down, on the command line, in a program or in a study file.

#include <cstdint>
#include <filesystem>
#include <limits>
#include <string>
#include <variant>
#include <vector>

#include "core/method.hpp"
#include "core/settings.hpp"

namespace perclock::internal {

/// A study file's string or float, whose type is lost in the text that names its cases.
using TypedValue = std::variant<std::monostate, std::string, double>;

struct Axis {
  std::string key;
  std::vector<std::string> values;
  std::string origin;             ///< such as "study.toml, line 7: ", to start an error with
  std::vector<TypedValue> typed;  ///< one for each value, or none at all
};

struct Design {
  std::string name;
  std::vector<std::string> workloads;  ///< none if a program makes each case's callable
  std::string origin;                  ///< of the workloads
  std::string own_origin;              ///< of the whole
  std::filesystem::path folder;        ///< what their paths are relative to
  std::vector<Axis> axes;
  Settings settings;
  bool cache_given = false;
  int group_size = default_group_size;

  // It is left out on other devices. The host counts as 0.
  std::uint64_t min_gpu_memory = 0;
  std::uint64_t max_gpu_memory = std::numeric_limits<std::uint64_t>::max();
};

}  // namespace perclock::internal
