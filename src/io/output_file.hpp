#pragma once

#include <filesystem>
#include <string_view>

namespace perclock::internal {

/// Throws InputError if write_atomically would fail, so that no run is made in vain.
void check_writable(const std::filesystem::path& path);

/// Leaves the file as it was, or whole: never in between. A link is followed, and a pipe or a
/// device is written directly. Throws std::system_error.
void write_atomically(const std::filesystem::path& path, std::string_view text);

}  // namespace perclock::internal
