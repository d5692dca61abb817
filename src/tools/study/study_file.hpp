#pragma once

#include <string>
#include <vector>

#include "bench/model/study.hpp"

namespace perclock::internal {

struct StudyFile {
  std::string name;
  std::string description;
  std::string device;  ///< empty if it names none
  std::vector<Design> designs;
};

/// Those that are built in.
inline constexpr auto ready_studies = name_list("operands", "window", "order", "grouped", "shapes",
                                                "nvfp4", "nvfp4-operands", "lossless");

/// Reads a file, or a built-in study by its name. Errors (InputError) give the path and the line.
/// Paths in the study are relative to its folder.
StudyFile load_study_file(const std::string& path_or_name);

}  // namespace perclock::internal
