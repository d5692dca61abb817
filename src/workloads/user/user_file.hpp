#pragma once

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <string>
#include <system_error>

#include "perclock/error.hpp"

namespace perclock::internal {

/// Returns the path of a file that can be read, or throws InputError with the cause alone.
inline std::string existing_file(const std::string& path) {
  if (access(path.c_str(), R_OK) != 0) throw InputError(std::generic_category().message(errno));
  if (!std::filesystem::is_regular_file(path)) throw InputError("not a regular file");
  return path;
}

}  // namespace perclock::internal
