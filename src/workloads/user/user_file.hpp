#pragma once

#include <string>

namespace perclock::internal {

/// Returns the path of a file that can be read, or throws InputError with the cause alone.
std::string existing_file(const std::string& path);

/// XXH3-64 of such a file's bytes.
std::string fingerprint_of_file(const std::string& path);

}  // namespace perclock::internal
